"""The disk cache of compiled code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rls_service

SCRIPT = """
from numba import types
from rls_service.kernels.native import jit
from rls_service.kernels.core.probe import answer
print(jit.load(answer, types.int64).function(1))
"""


@pytest.fixture
def copy(tmp_path):
    """A copy of the package with a kernel whose constant is in another file."""
    package = tmp_path / "rls_service"
    shutil.copytree(Path(rls_service.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "kernels/core/probe.py").write_text(
        "from .term import TERM\ndef answer(x):\n    return x + TERM\n"
    )
    (package / "kernels/core/term.py").write_text("TERM = 1\n")
    return package


def run(package):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", SCRIPT]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True, check=True
    )
    return int(done.stdout), "compiling" in done.stderr


def test_code_is_reused_until_any_kernel_file_changes_or_the_cache_is_damaged(copy):
    assert run(copy) == (2, True)
    assert run(copy) == (2, False)
    (copy / "kernels/core/term.py").write_text("TERM = 2\n")
    assert run(copy) == (3, True)
    for suffix in ("nbc", "nbi"):
        (cached,) = copy.rglob(f"*.{suffix}")
        cached.write_bytes(cached.read_bytes()[:50])
        assert run(copy) == (3, True)
    assert run(copy) == (3, False)
