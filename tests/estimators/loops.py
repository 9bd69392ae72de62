"""A heater under PI control, with a noisy and coarse sensor. Nothing here comes from the package."""

import numpy as np

POLE, DELAY, LEVEL = np.exp(-1 / 20), 4, 105.0
KP, INTEGRAL_TIME = 1.25, 20.0


def b1(gain=2.0):
    return gain * (1 - POLE)


def setpoint(k):
    """It moves ±5 every 150 samples, and holds from 1,200 to 6,000."""
    return LEVEL + (0.0 if 1200 <= k < 6000 else 5.0 * (-1) ** (k // 150))


def heater(seed, samples=9000, gain=lambda k: 2.0, load=lambda k: 0.0, tune=None):
    """Returns u and y. `tune(u, y)` sees each sample, and returns the controller's gain."""
    rng, u, y = np.random.default_rng(seed), np.zeros(samples), np.zeros(samples)
    state, integral, kp = 0.0, 0.0, KP
    for k in range(samples):
        state = POLE * state + b1(gain(k)) * ((u[k - DELAY] if k >= DELAY else 0.0) + load(k))
        y[k] = np.round(LEVEL + state + rng.normal(0, 0.03), 1)
        error = setpoint(k) - y[k]
        integral += kp * error / INTEGRAL_TIME
        u[k] = kp * error + integral
        if tune:
            kp = tune(40 + u[k], y[k])
    return 40 + u, y


def after(start, value, before):
    return lambda k: value if k >= start else before
