"""Undoing a zero-order hold, by round trips through scipy's own discretisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import cont2discrete, dlsim

from rls_service.model import Model

PLANTS = {
    "lag": ([2], [1, 0.5]),
    "resonance": ([4], [1, 0.4, 4]),
    "inverse response": ([-1, 2], [1, 3, 2]),
    "integrator": ([3], [1, 0]),
    "double integrator": ([1], [1, 0, 0]),
    "motor": ([5], [1, 2, 0]),
    "triple pole": ([1], [1, 3, 3, 1]),
    "repeated resonance": ([1, 1], np.polymul([1, 0.2, 1], [1, 0.2, 1])),
    "undamped": ([1], [1, 0, 9]),
    "unstable": ([1], [1, 0, -4]),
    "direct term": ([2, 1], [1, 3]),
}


def sampled(numerator, denominator, interval, delay=0):
    b, a, _ = cont2discrete((numerator, denominator), interval)
    return Model(a, np.r_[np.zeros(delay), b[0]], sample_time=interval)


@pytest.mark.parametrize("name", PLANTS)
@pytest.mark.parametrize(("interval", "delay"), [(0.5, 0), (0.05, 3)])
def test_a_sampled_plant_comes_back(name, interval, delay):
    numerator, denominator = PLANTS[name]
    plant = sampled(numerator, denominator, interval, delay).to_continuous()
    found = plant.to_scipy()
    assert found.dt is None
    assert plant.dead_time == pytest.approx(delay * interval)
    assert_allclose(found.den, denominator, atol=1e-7)
    assert_allclose(np.polysub(found.num, numerator), 0, atol=1e-7)
    assert_allclose(np.poly(plant.poles).real, denominator, atol=1e-7)


@pytest.mark.parametrize("gain", [1e-9, 1.0, 1e12])
def test_rounding_adds_no_zeros_in_any_units(gain):
    model = sampled(*PLANTS["triple pole"], 0.3)
    scaled = Model(model.A, gain * model.B, sample_time=0.3)
    assert_allclose(scaled.to_continuous().to_scipy().num, [gain], rtol=1e-8)


@pytest.mark.parametrize(("gain", "interval"), [(1e-15, 1.0), (1.0, 1e16)])
def test_scipy_keeps_the_zeros_in_small_units_and_of_slow_plants(gain, interval):
    model = sampled(*PLANTS["inverse response"], 1.0)
    scaled = Model(model.A, gain * model.B, sample_time=interval)
    assert_allclose(np.roots(scaled.to_continuous().to_scipy().num), [2 / interval])
    assert_allclose(np.roots(scaled.to_scipy().num), model.zeros)


def test_python_control_gets_a_continuous_system():
    pytest.importorskip("control")
    found = sampled(*PLANTS["resonance"], 0.1).to_continuous().to_control()
    assert found.isctime(strict=True)
    assert found(2j) == pytest.approx(4 / 0.8j)


def test_a_gain_behind_a_delay_needs_no_pole():
    plant = Model(B=[0, 0, 3], sample_time=0.5).to_continuous()
    assert (plant.dead_time, plant.to_scipy().num.tolist(), len(plant.poles)) == (1.0, [3.0], 0)


@pytest.mark.parametrize(
    ("polynomials", "delays"),
    [
        ({"A": [1, -1.5, 0.7, 0], "B": [[0, 0], [1, 0], [0.5, 0], [0, 2], [0, 0]]}, [0, 2]),
        ({"B": [[0, 0], [0, 1], [2, 0.5]], "F": [[1, 1], [-0.9, -1.5], [0, 0.7]]}, [1, 0]),
        ({"A": [np.eye(2), [[-0.9, 0.1], [0, -1]]], "B": [[[0], [0]], [[0], [0]], [[1], [2]]]}, [1]),
    ],
)
def test_several_channels_respond_alike_at_the_samples(polynomials, delays):
    model = Model(**polynomials, sample_time=0.2)
    plant = model.to_continuous()
    assert_allclose(plant.dead_time, 0.2 * np.array(delays))
    u = np.random.default_rng(0).normal(size=(40, model.inputs))
    late = np.column_stack([np.r_[np.zeros(delay), u[:, i]][:40] for i, delay in enumerate(delays)])
    _, y, _ = dlsim(plant.to_scipy().to_discrete(0.2), late)
    assert_allclose(y.squeeze(), model.simulate(u), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"A": [1, -0.5], "B": [0, 1], "sample_time": None}, "needs a sample_time"),
        ({"A": [1, 0.5], "B": [0, 1]}, "z = -0.5, on the negative real axis"),
        ({"A": np.poly([-0.3] * 3), "B": [0, 1]}, "negative real axis"),
        ({"A": [1, -0.5], "B": [0, 1, 2, 3]}, "3 coefficients for 1 pole"),
        ({"A": [np.eye(2), [[-0.5, 0], [0, 0]]], "B": [[[0], [0]], [[1], [1]]]}, "pole at z = 0"),
        ({"A": [1, -0.5]}, "no input"),
        ({"A": [1, -0.5], "B": [0, 1], "products": [([("y", 0, 1), ("u", 0, 1)], [1.0])]}, "nonlinear"),
    ],
)
def test_a_model_without_an_equivalent_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Model(**{"sample_time": 1.0, **options}).to_continuous()
