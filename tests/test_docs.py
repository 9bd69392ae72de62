"""The manual is true: its snippets run, its links lead somewhere, and no public name is left out."""

import inspect
import re

import pytest

import rls_service
from rigs import ROOT
from rls_service import client, offline, server, signals, tables
from rls_service.model import Model
from rls_service.protocol import DEFAULT_ENDPOINT
from rls_service.spec import SPECS

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


def snippets(page, language):
    """Each starts with blank lines, so that a traceback gives its line in the page."""
    text = text_of(page)
    found = (block for block in FENCED.finditer(text) if block[1] == language)
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found]


def each_page(language=None):
    pages = [page for page in PAGES if language is None or snippets(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def links(page):
    return re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", FENCED.sub("", text_of(page)))
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page("python")
def test_python_snippets_run_in_order(page, start_server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    sources, variables = snippets(page, "python"), {"__name__": "__main__"}
    # The default address may be a real server's, so a page that names it gets one of its own instead.
    assert not re.search(r"(Client|Subscriber)\(\)", "".join(sources)), "name the endpoint"
    endpoint = start_server().endpoint if DEFAULT_ENDPOINT in "".join(sources) else ""
    for source in sources:
        exec(compile(source.replace(DEFAULT_ENDPOINT, endpoint), page, "exec"), variables)


@each_page("toml")
def test_toml_snippets_load(page, tmp_path):
    for source in snippets(page, "toml"):
        (tmp_path / "serve.toml").write_text(source, encoding="utf-8")
        assert server.load_config(tmp_path / "serve.toml") != server.Config()


@each_page()
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert not set(MANUAL) - {ROOT / path for path, _ in links(ROOT / "README.md")}


def public_names():
    modules = (rls_service, client, offline, server, tables)
    names = {name for module in modules for name in module.__all__}
    functions = inspect.getmembers(signals, inspect.isfunction)
    names |= {name for name, function in functions if function.__module__ == signals.__name__}
    exported = [getattr(module, name) for module in (rls_service, client) for name in module.__all__]
    for kind in filter(inspect.isclass, [*exported, Model]):
        names |= {name for base in kind.__mro__ if "rls_service" in base.__module__ for name in vars(base)}
    names |= {option for spec in SPECS.values() for option in spec.__struct_encode_fields__}
    return {name for name in names if not name.startswith("_")} - {"classes"}  # the registry of models


def test_the_reference_has_every_public_name_and_option():
    code = " ".join(re.findall(r"`(.*?)`", text_of(ROOT / "docs" / "api.md")))
    assert not public_names() - set(re.findall(r"\w+", code))
