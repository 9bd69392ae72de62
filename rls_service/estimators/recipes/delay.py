"""What `nk="auto"` adds to the recipe of ARX or FIR, and to its costs."""

import numpy as np

from ...kernels.dynamic import delay_fits, delay_history, delay_scores, delay_search
from ...kernels.native.layout import Layout
from ...kernels.native.recipe import Phase, Recipe
from ...kernels.verdict.review import period
from ...spec.dynamic import DynamicSpec
from .costs import Costs

_MEMORIES = 3  # in the longest window
_SEARCHES = 18  # the fewest in those memories, so that little of them goes in waiting for the next
_SHORTEST_PERIOD = 8  # bounds the cost
_FEWEST_ROWS, _MOST_ROWS = 256, 1024


def ring_reach(spec: DynamicSpec) -> int:
    """After a rest the history takes its lead-in from the ring, lags and all."""
    return _oldest_lag(spec) + delay_history.LEAD_IN + 1


def _oldest_lag(spec: DynamicSpec) -> int:
    """The search tries one delay past the limit, since a win there shows that the limit is too low."""
    structure = spec.structure
    return max(spec.longest_delay + max(structure.nb), structure.na) + 1


def _rows_to_follow(spec: DynamicSpec) -> int:
    """The samples within which a change is to be followed."""
    fades = spec.forgetting != "auto" and spec.forgetting < 1
    return round(_MEMORIES / (1 - float(spec.forgetting))) if fades else _MOST_ROWS


def _longest_window(spec: DynamicSpec) -> int:
    return min(
        max(_rows_to_follow(spec), _FEWEST_ROWS, 4 * _oldest_lag(spec), 16 * spec.parameters), _MOST_ROWS
    )


def _search_period(spec: DynamicSpec) -> int:
    return min(period(spec.parameters), max(_rows_to_follow(spec) // _SEARCHES, _SHORTEST_PERIOD))


def _shortest_window(spec: DynamicSpec, fit_size: int) -> int:
    """A change shows once it nearly fills a window, so a short memory needs a short one."""
    wanted = min(4 * period(spec.parameters), 8 * _search_period(spec))
    return max(wanted, 3 * fit_size + int(delay_scores.SPARE_ROWS))


def add_search(recipe: Recipe, spec: DynamicSpec) -> None:
    structure, rows, reach = spec.structure, _longest_window(spec), _oldest_lag(spec)
    size, candidates = 1 + structure.na + sum(structure.nb), spec.longest_delay + 1
    recipe.settings |= {
        "finds_delay": True,
        "output_order": structure.na,
        "search_every": _search_period(spec),
        "shortest_window": _shortest_window(spec, size),
        "history_rows": rows,
        "history_reach": reach,
        "history_slack": delay_history.SLACK,
        "history_size": delay_history.SLACK + rows + reach + 2,
        "history_channels": 1 + structure.inputs,
        "delay_candidates": candidates,
        "fit_size": size,
        "sum_columns": size + candidates - 1,
        "noise_size": structure.na + 2,
    }
    recipe.constants["decisive"] = delay_scores.decisive_ratio(candidates)
    recipe.constants["start_theta"] = recipe.starts["theta"]
    recipe.starts["noise_shape"] = np.pad([1.0, -1.0], (0, structure.na))
    recipe.fields += (*delay_history.FIELDS, *delay_fits.FIELDS, *delay_scores.FIELDS, *delay_search.FIELDS)
    recipe.called |= {
        "sum_window": (delay_fits.sum_window, int, int),
        "tune_noise": (delay_fits.tune_noise, int),
        "score_delays": (delay_scores.score_delays,),
        "hear_delay": (delay_scores.hear_delay, int),
        "weigh_delays": (delay_search.weigh_delays, int),
        "search_input": (delay_search.search_input, int),
        "refit_history": (delay_history.refit_history,),
        "own_findings": (delay_search.doubt_delays,),
        "own_review": (delay_search.trust_delays,),
    }
    recipe.add(Phase.REVISE, delay_search.follow_delays)


def with_search(costs: Costs, layout: Layout, count: int) -> Costs:
    """The slowest sample tunes the noise four times and scores the delays seven, on the longest window."""
    sizes = layout.settings
    size, work = sizes["fit_size"], sizes["fit_size"] + sizes["noise_size"]
    scoring_row = 30e-9 + 0.15e-9 * work * sizes["sum_columns"]
    tuning_row = 9 * (15e-9 + 0.15e-9 * work * size)
    solving = sizes["delay_candidates"] * (60e-9 + 0.15e-9 * size**3)
    searches = count * sizes["inputs"]
    usual = (sizes["review_every"] * (16 * scoring_row + 3 * tuning_row) + solving) / sizes["search_every"]
    slowest = sizes["history_rows"] * (7 * scoring_row + 4 * tuning_row) + 7 * solving
    return costs._replace(row=costs.row + searches * usual, sample=costs.sample + searches * slowest)
