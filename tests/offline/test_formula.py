"""The batch fit of a formula: against the online estimator, NIST, a direct solution and the truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear
from scipy.signal import lfilter

from rigs.axis import AXIS, EMPS_PUBLISHED, FORMULA, PARAMETERS, TRUTH, emps, simulated
from rigs.samples import local
from rls_service.offline import ConvergenceError, fit_formula, nonlinear_lstsq
from tests.nist import NONLINEAR, digits, nonlinear_problem
from tests.public_data import public

_SATURATING = "y = b1*(1 - exp(-b2*x))"
_CUBICS = "y = (b1 + b2*x + b3*x^2 + b4*x^3) / (1 + b5*x + b6*x^2 + b7*x^3)"
_CYCLE = "{}*cos(2*pi*x/{T}) + {}*sin(2*pi*x/{T})"
NIST_FORMULAS = {
    "Bennett5": "y = b1*(b2 + x)^(-1/b3)",
    "BoxBOD": _SATURATING,
    **dict.fromkeys(["Chwirut1", "Chwirut2"], "y = exp(-b1*x) / (b2 + b3*x)"),
    "DanWood": "y = b1*x^b2",
    "ENSO": "y = b1 + "
    + " + ".join(_CYCLE.format(f"b{i}", f"b{i + 1}", T=T) for i, T in [(2, 12), (5, "b4"), (8, "b7")]),
    "Eckerle4": "y = b1/b2 * exp(-0.5*((x - b3)/b2)^2)",
    **dict.fromkeys(
        ["Gauss1", "Gauss2", "Gauss3"],
        "y = b1*exp(-b2*x) + b3*exp(-(x - b4)^2/b5^2) + b6*exp(-(x - b7)^2/b8^2)",
    ),
    "Hahn1": _CUBICS,
    "Kirby2": "y = (b1 + b2*x + b3*x^2) / (1 + b4*x + b5*x^2)",
    **dict.fromkeys(
        ["Lanczos1", "Lanczos2", "Lanczos3"], "y = b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)"
    ),
    "MGH09": "y = b1*(x^2 + x*b2) / (x^2 + x*b3 + b4)",
    "MGH10": "y = b1*exp(b2/(x + b3))",
    "MGH17": "y = b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Misra1a": _SATURATING,
    "Misra1b": "y = b1*(1 - (1 + b2*x/2)^-2)",
    "Misra1c": "y = b1*(1 - (1 + 2*b2*x)^-0.5)",
    "Misra1d": "y = b1*b2*x / (1 + b2*x)",
    "Nelson": "y = b1 - b2*x1*exp(-b3*x2)",
    "Rat42": "y = b1 / (1 + exp(b2 - b3*x))",
    "Rat43": "y = b1 / (1 + exp(b2 - b3*x))^(1/b4)",
    "Roszman1": "y = b1 - b2*x - atan(b3/(x - b4))/pi",
    "Thurber": _CUBICS,
}


def fit_axis(table, **options):
    return fit_formula(table=table, **AXIS | options)


def nist_fit(name, start):
    x, y, starts, theta, deviations = nonlinear_problem(name)
    table = {"y": y} | ({"x": x} if x.ndim == 1 else {"x1": x[:, 0], "x2": x[:, 1]})
    names = [f"b{index + 1}" for index in range(len(theta))]
    return fit_formula(NIST_FORMULAS[name], names, table, theta0=starts[start]), theta, deviations


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", NONLINEAR)
def test_nist_sets_give_the_certified_values_and_deviations(name, start):
    fit, theta, deviations = nist_fit(name, start)
    assert digits(fit.theta, theta) > 7
    # Lanczos1's residuals are the rounding of its data, 1e-13, of which float64 holds three digits.
    assert digits(fit.stderr, deviations) > (2.5 if name == "Lanczos1" else 6)


def test_the_emps_axis_gives_the_published_mass_and_frictions():
    fit = fit_axis(emps(public("records/DATA_EMPS.mat")))
    np.testing.assert_allclose(fit.theta[:3], EMPS_PUBLISHED, rtol=0.02)
    assert (np.abs(fit.theta[:3] - EMPS_PUBLISHED) < 2 * fit.stderr[:3]).all()


def _with_holes(table):
    """Gaps that are bridged, in one signal or both, one that is too long for that, and one at the start."""
    table["q"][[0, 500, 900, 901, 902]] = np.nan
    table["force"][[700, 902, 903]] = [np.inf, np.nan, np.nan]
    table["force"][1500:1520] = np.nan
    return table, {}


def _with_jumps(table):
    t = 0.001 * np.arange(3000)
    t[2400:] -= 1.0
    t[[0, 600]] = np.nan
    kept = np.delete(np.arange(3000), [400, 800, 801, 802, *range(1500, 1540)])
    return {name: column[kept] for name, column in table.items()}, {"t": t[kept]}


def _with_a_rest(table):
    table["q"][1000:1400] = table["q"][1000]
    table["q"][1400:] += table["q"][1000] - table["q"][1400]
    return table, {}


def _with_weights(table):
    weight = np.random.default_rng(0).uniform(0.5, 2, 3000)
    weight[[400, 900, *range(1500, 1520)]] = [np.nan, *[0] * 21]
    return table, {"weight": weight}


@pytest.mark.parametrize(
    "damage", [lambda table: (table, {}), _with_holes, _with_jumps, _with_a_rest, _with_weights]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"formula": "force = M*d(q, 2) + Fv*d(q) + Fc*log(d(q) + 0.4) + bias"},
        {"formula": "force = M*d(q, 2) + Fv*d(q) + Fc*sqrt(q + 0.05) + bias"},
        {"formula": "force = M*q[-7] + Fv*force[-1] + Fc*log(q + 0.03) + bias", "bandwidth": None},
    ],
    ids=["axis", "domain of a derivative", "domain of a signal", "lags"],
)
def test_online_and_offline_agree_to_rounding(options, damage):
    table, extras = damage(simulated(position_noise=1e-8))
    online = local(AXIS | options)
    online.run(table, **extras)
    fit = fit_axis(table, **options, weights=extras.get("weight"), t=extras.get("t"))
    np.testing.assert_allclose(fit.theta, online.theta, rtol=1e-8)
    np.testing.assert_allclose(fit.P, online.P, rtol=1e-7)
    assert fit.noise_variance == pytest.approx(online.noise_variance, rel=1e-6)
    assert fit.rows + fit.skipped == len(fit.residuals) == len(table["q"])


def _white(seed):
    return simulated(force_noise=5.0, seed=seed)


def _slow(seed):
    table = simulated(6000, force_noise=0.0, seed=seed)
    table["force"] += lfilter([0.5], [1, -0.99], np.random.default_rng([seed, 1]).normal(size=6000))
    return table


def _short(seed):
    return simulated(900, force_noise=5.0, seed=seed)


def _noisy_position(seed):
    return simulated(force_noise=5.0, position_noise=2e-6, seed=seed)


@pytest.mark.parametrize("record", [_white, _slow, _short, _noisy_position])
def test_intervals_cover_the_truth_although_filtered_residuals_are_correlated(record):
    fits = [fit_axis(record(seed)) for seed in range(200)]
    errors = np.array([(fit.theta - TRUTH) / fit.stderr for fit in fits])
    assert (np.abs(errors) < 1.96).mean(axis=0).min() >= 0.9
    assert np.sqrt(np.square(errors).mean(axis=0)).min() > 0.6  # And they are not needlessly wide.


def test_a_nonlinear_formula_with_derivatives_gives_the_linear_ones_answer():
    table = _with_holes(simulated())[0]
    linear = fit_axis(table)
    text = "force = M*(d(q, 2) + d(q)/tau) + exp(c)*sign(d(q)) + bias"
    fit = fit_axis(table, formula=text, parameters=["M", "tau", "c", "bias"])
    M, tau, c, bias = fit.theta
    np.testing.assert_allclose([M, M / tau, np.exp(c), bias], linear.theta, rtol=1e-8)
    np.testing.assert_allclose(fit.stderr[[0, 3]], linear.stderr[[0, 3]], rtol=1e-6)


def test_a_derived_quantity_is_what_a_fit_of_it_as_a_parameter_gives():
    derived = {"root": "-c/a", "twice": "2*root", "none": "log(-a)"}
    found = fit_formula("y = a*x + c", ["a", "c"], _plane(), derived=derived).derived
    direct = fit_formula("y = a*(x - root)", ["a", "root"], _plane())
    assert found["twice"] == pytest.approx((2 * direct.theta[1], 2 * direct.stderr[1]))
    assert np.isnan(found["none"]).all()
    loose = fit_formula(
        "y = a*x + b + c", ["a", "b", "c"], _plane(), derived={"A": "2*a", "B": "2*b"}
    ).derived
    assert (np.isfinite(loose["A"].stderr), loose["B"].stderr) == (True, np.inf)


def _plane():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 100))
    return {"x": x, "z": z + x, "y": 2 * x - (z + x) + 0.5 + 0.1 * noise}


def test_bounds_by_name_give_the_best_fit_within_them():
    table, spec = _plane(), {"formula": "y = a*x + b*z + c", "parameters": ["a", "b", "c"]}
    bounds = {"lower": {"b": 0}, "upper": {"c": 10}}
    fit = fit_formula(table=table, **spec, **bounds)
    X = np.column_stack([table["x"], table["z"], np.ones(100)])
    direct = lsq_linear(X, table["y"], ([-np.inf, 0, -np.inf], np.inf), "bvls").x
    np.testing.assert_allclose(fit.theta, direct, rtol=1e-12)
    np.testing.assert_allclose(fit.theta, local(spec | bounds).run(table).theta, atol=1e-9)
    assert fit.at_bounds == ("b",)


def test_equal_bounds_make_a_parameter_a_number():
    held = fit_formula("y = a*x + b*z + c", ["a", "b", "c"], _plane(), lower={"b": -1}, upper={"b": -1})
    written = fit_formula("y = a*x - z + c", ["a", "c"], _plane())
    np.testing.assert_allclose(held.theta, np.insert(written.theta, 1, -1))
    np.testing.assert_allclose(held.stderr, np.insert(written.stderr, 1, 0))


def test_a_nonlinear_fit_ends_exactly_on_a_bound():
    x = np.linspace(0, 4, 50)
    table = {"x": x, "y": 2e-6 * np.exp(-0.7 * x)}
    fit = fit_formula("y = a*exp(-b*x)", ["a", "b"], table, upper={"b": 0.5})
    curve = np.exp(-0.5 * x)
    assert fit.parameters == {"a": pytest.approx(curve @ table["y"] / (curve @ curve), rel=1e-9), "b": 0.5}
    with pytest.raises(ValueError, match="theta0 between"):
        nonlinear_lstsq(lambda x, theta: theta[0] * x, x, x, [1], lower=[2])


def test_start_values_by_name_choose_the_minimum():
    table = {"x": np.arange(10.0), "y": 4 * np.arange(10.0) + 1}
    for start in (-1, 1):
        assert fit_formula("y = a^2*x + c", ["c", "a"], table, theta0={"a": start}).theta == pytest.approx(
            [1, 2 * start]
        )


def test_rows_outside_the_domain_at_the_start_come_back():
    x = np.linspace(-0.5, 5, 100)
    fit = fit_formula("y = a*log(x - b)", ["a", "b"], {"x": x, "y": 3 * np.log(x + 1)}, theta0={"b": 0})
    assert (fit.theta, fit.skipped) == (pytest.approx([3, -1]), 0)


def test_an_implicit_equation_fits_exact_data():
    angle = np.linspace(0, 4, 30)
    table = {"x": 30 + 50 * np.cos(angle), "y": -20 + 50 * np.sin(angle)}
    assert fit_formula("hypot(x - a, y - b) = r", ["a", "b", "r"], table).theta == pytest.approx(
        [30, -20, 50]
    )


def test_a_data_frame_may_have_other_columns_and_nulls():
    frame = pd.DataFrame(_plane()).astype("Float64").assign(note="fine")
    frame.loc[3, "x"] = None
    fit = fit_formula("y = a*x + b*z + c", ["a", "b", "c"], frame)
    assert (fit.rows, fit.skipped, np.flatnonzero(np.isnan(fit.residuals)).tolist()) == (99, 1, [3])


def test_parameters_that_the_data_cannot_tell_apart_are_named():
    fit = fit_axis(simulated(), formula=FORMULA + " + spare*2", parameters=[*PARAMETERS, "spare"])
    assert fit.dependent == ("bias", "spare")
    assert np.isinf(fit.stderr).tolist() == [False] * 3 + [True] * 2


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"force": [1.0]}, {}, "'q' is missing"),
        ({"force": [1.0], "q": [1.0, 2.0]}, {}, "'q' has 2 rows"),
        ({"force": [], "q": []}, {}, "one number for each row"),
        (simulated(100), {}, "only 0 of 100 rows.*waits for"),
        (simulated(), {"sample_time": None}, "sample_time is missing"),
        (simulated(), {"theta0": {"m": 1}}, "did you mean 'M'"),
        (simulated(), {"lower": 1, "upper": 1}, "nothing to fit"),
        (simulated(), {"formula": "force = M*log(-Fv) + Fc*q + bias"}, "at the start values"),
    ],
)
def test_a_mistake_is_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        fit_axis(table, **options)


def test_a_search_that_does_not_settle_says_where_it_stopped():
    x = np.linspace(0, 4, 50)
    table, held = {"x": x, "y": 200 * np.exp(-3 * x)}, {"c": 0}
    with pytest.raises(ConvergenceError) as failure:
        fit_formula("y = a*exp(-b*x) + c", ["a", "b", "c"], table, lower=held, upper=held, max_steps=2)
    assert failure.value.theta.shape == (3,)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"t": 10.0 * np.arange(600)}, "599 place.*in seconds"),
        ({"weights": np.zeros(600)}, "only 0 of.*weight"),
    ],
)
def test_too_few_rows_are_put_down_to_the_times_or_the_weights(given, message):
    table = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 600)), strict=True))
    with pytest.raises(ValueError, match=message):
        fit_formula("y = a*x[-1]", ["a"], table, sample_time=0.01, **given)
