"""What each reach into numba's or CPython's internals buys, beside the public way to do the same.

python -m perf.native [calls] [start]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
from numba import njit, types

from rls_service import RLS
from rls_service.kernels.native import jit

from .timing import race, show

CALLS = 20_000
FIRST_ESTIMATE = "from rls_service import RLS; RLS(4, forgetting=0.99).update([1, 2, 3, 4], 1)"
IMPORT = "import numba.core.caching as caching; from rls_service.kernels.native import jit; "
PUBLIC = {
    "no machine code for inlined functions": "del jit._Inliner.define_pipelines",
    "loading the cache without numba's registries": (
        "jit._Cache.load_overload = caching.FunctionCache.load_overload"
    ),
}


def _nothing(state, phi, y, weight):
    return y


def _nothing_at(address):
    return address


def _repeat(function, *arguments) -> None:
    for _ in range(CALLS):
        function(*arguments)


def calls() -> Iterator[list]:
    """The first row is a whole update of n = 4. The others only cross into compiled code and back."""
    phi, state, estimator = np.ones(4), np.ones(128), RLS(4, forgetting=0.99)
    estimator.run(np.random.default_rng(0).normal(size=(99, 4)), np.ones(99))
    by_address, unboxing = njit(_nothing_at), njit(_nothing)
    pairs = {
        "an array read by its struct offsets": (
            partial(estimator.update, phi, 1.0),
            partial(estimator._update_with, phi, 1.0, 1.0, None, {}),
        ),
        "the state passed as one address": (partial(by_address, 1), partial(unboxing, state, phi, 1.0, 1.0)),
        "the entry point called without dispatch": (
            partial(jit.load(_nothing_at, types.int64).function, 1),
            partial(by_address, 1),
        ),
    }
    for name, pair in pairs.items():
        times = race({str(index): partial(_repeat, each) for index, each in enumerate(pair)})
        ours, public = (1e9 * time / CALLS for time in times.values())
        yield [name, ours, public, public / ours]


def start() -> Iterator[list]:
    for (name, patch), cold in zip(PUBLIC.items(), (True, False), strict=True):
        with tempfile.TemporaryDirectory() as folder:

            def run(script: str, cold: bool = cold) -> None:
                cache = tempfile.mkdtemp(dir=folder) if cold else folder
                subprocess.run(
                    [sys.executable, "-c", IMPORT + script],
                    env=os.environ | {"NUMBA_CACHE_DIR": cache},
                    check=True,
                    capture_output=True,
                )

            scripts = {"ours": FIRST_ESTIMATE, "public": f"{patch}; {FIRST_ESTIMATE}"}
            ours, public = race({key: partial(run, script) for key, script in scripts.items()}, 3).values()
        yield [name, ours, public, public / ours]


TABLES = {
    "calls": ("One call, ns", ["", "with", "without", "gain"], calls),
    "start": ("The first estimate, seconds", ["", "with", "without", "gain"], start),
}

if __name__ == "__main__":
    show(TABLES)
