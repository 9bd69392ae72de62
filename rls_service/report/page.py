"""One self-contained HTML page of text, tables and figures. It loads nothing from the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bokeh.embed import components
from bokeh.resources import Resources
from jinja2 import Environment

_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222;
       max-width: 1100px; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; margin-bottom: 0; overflow-wrap: anywhere; }
h2 { font-size: 1.2em; margin: 2em 0 .2em; border-bottom: 1px solid #ddd; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15em 1.4em .15em 0; text-align: left; }
thead { border-bottom: 1px solid #999; }
.numbers :is(td, th) + :is(td, th) { text-align: right; }
.tables { display: flex; flex-wrap: wrap; gap: 1em 4em; align-items: start; margin: 1.5em 0; }
.quiet { color: #555; margin-top: .2em; }
.warning { background: #fff4e5; border-left: 4px solid #d55e00; padding: .4em .8em; }
.plots { display: grid; gap: .5em 1.5em; grid-template-columns: minmax(0, 1fr); }
@media (min-width: 800px) { .paired { grid-template-columns: repeat(2, minmax(0, 1fr)); } }
</style>
{{ library | safe }}
</head>
<body>
<h1>{{ title }}</h1>
<p class="quiet">{{ subtitle }}</p>
<div class="tables">
<table class="numbers">
<thead><tr>{% for cell in parameters[0] %}<th>{{ cell }}</th>{% endfor %}</tr></thead>
{% for row in parameters[1:] %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>{% endfor %}
</table>
<table>{% for label, value in facts %}<tr><th>{{ label }}</th><td>{{ value }}</td></tr>{% endfor %}</table>
</div>
{% for warning in warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
{% for remark in remarks %}<p>{{ remark }}</p>{% endfor %}
{% for section, plots in sections %}
<h2>{{ section.title }}</h2>
<p class="quiet">{{ section.caption }}</p>
<div class="plots{{ ' paired' if section.paired }}">
{% for plot in plots %}<div>{{ plot | safe }}</div>{% endfor %}
</div>
{% endfor %}
{{ script | safe }}
</body>
</html>
"""


@dataclass(frozen=True)
class PageSection:
    title: str
    caption: str
    plots: Sequence[Any]
    paired: bool = False  # two plots to a row, on a wide screen


def render(
    *,
    title: str,
    subtitle: str,
    parameters: Sequence[Sequence[str]],
    facts: Sequence[tuple[str, str]],
    warnings: Sequence[str],
    remarks: Sequence[str],
    sections: Sequence[PageSection],
) -> str:
    """The page. `parameters` opens with a row of headings. Every string is shown as text, never as markup."""
    script, placeholders = components([plot for section in sections for plot in section.plots])
    remaining = iter(placeholders)
    return (
        Environment(autoescape=True)
        .from_string(_TEMPLATE)
        .render(
            title=title,
            subtitle=subtitle,
            parameters=parameters,
            facts=facts,
            warnings=warnings,
            remarks=remarks,
            sections=[(section, [next(remaining) for _ in section.plots]) for section in sections],
            library=Resources(mode="inline", components=["bokeh"]).render_js(),
            script=script,
        )
    )
