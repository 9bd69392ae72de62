"""Batch fits beside their peers: python -m perf.offline [selection] [chunks] [nist]"""

import sys
import time
import tracemalloc
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular
from scipy.signal import lfilter

from rigs import DATA
from rigs.nist import LINEAR, NONLINEAR, digits, linear_problem, nonlinear_problem
from rls_service import offline
from rls_service.structure import Structure


def fastest(call, repeats=3):
    """The shortest time of a few calls, and the result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def record(samples):
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], samples)
    drive = lfilter([0, 0, 0, 1, 0.5], 1, u) + rng.normal(0, 0.5, samples)
    return u, lfilter([1], [1, -1.5, 0.7], drive)


def search_by_loop(u, y, orders):
    """The same search, with the lags built once and `numpy.linalg.lstsq` called for each structure."""
    k = np.arange(2 * orders[-1] - 1, len(y))
    past_y, past_u = (np.column_stack([s[k - lag] for lag in range(1, k[0] + 1)]) for s in (y, u))

    def bic(candidate):
        na, nb, nk = candidate
        loss = np.linalg.lstsq(np.hstack([past_y[:, :na], past_u[:, nk - 1 : nk - 1 + nb]]), y[k])[1][0]
        return len(k) * np.log(loss) + (na + nb) * np.log(len(k))

    return Structure(*min(product(orders, repeat=3), key=bic))


def selection():
    orders = range(1, 11)
    for samples in 1000, 10_000:
        u, y = record(samples)
        ours, found = fastest(lambda u=u, y=y: offline.select_order(u, y, orders, orders, orders), 5)
        peer, expected = fastest(lambda u=u, y=y: search_by_loop(u, y, orders))
        assert found.structure == expected
        print(
            f"1,000 ARX structures, {samples:,} samples: {ours * 1e3:.1f} ms, {peer / ours:.0f}x a lstsq loop"
        )


def chunks():
    u, y = record(100_000)
    X = np.random.default_rng(1).normal(size=(len(y), 4))
    problems = {
        "ChunkedLstsq": (offline.ChunkedLstsq, X),
        "ChunkedARX": (lambda: offline.ChunkedARX(Structure(2, 2, 3)), u),
    }
    for (name, (build, regressors)), rows in product(problems.items(), (1_000_000, 10_000_000)):

        def run(build=build, regressors=regressors, rows=rows):
            problem = build()
            for _ in range(rows // len(y)):
                problem.add(regressors, y)
            return problem.fit()

        seconds, _ = fastest(run)
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{name}, 4 parameters, {rows:,} rows: {seconds:.2f} s, peak {peak / 1e6:.1f} MB")


def nist():
    if not DATA.is_dir():
        print("NIST: skipped, since ../shared/data is absent")
        return
    for name in LINEAR:
        X, y, theta, deviations = linear_problem(name)
        fit, (Q, R) = offline.lstsq(X, y), np.linalg.qr(X)
        ours, peer = digits(fit.theta, theta), digits(solve_triangular(R, Q.T @ y), theta)
        errors = digits(fit.stderr, deviations)
        print(f"{name:9} digits: {ours:4.1f}, of stderr {errors:4.1f}; Householder QR {peer:4.1f}")
    for start in 0, 1:
        found = []
        for name, function in NONLINEAR.items():
            x, y, starts, theta, _ = nonlinear_problem(name)
            found.append(digits(offline.nonlinear_lstsq(function, x, y, starts[start]).theta, theta))
        print(
            f"nonlinear, start {start + 1}: {sum(d >= 6 for d in found)} to 6 digits, worst {min(found):.1f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (selection, chunks, nist)}
    for chosen in sys.argv[1:] or parts:
        parts[chosen]()
