"""The disk cache of compiled code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rls_service
from rls_service.kernels.native.cache_file import CacheFile

SCRIPT = """
from numba import types
from rls_service.kernels.native import jit
from rls_service.kernels.core.probe import answer
{before}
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


def run(package, before=""):
    """The kernel's answer, and whether it was compiled. `before` runs once the package is imported."""
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", SCRIPT.format(before=before)]
    done = subprocess.run(
        command, cwd=package.parent, env=environment, capture_output=True, text=True, check=True
    )
    return int(done.stdout), "compiling" in done.stderr


def test_code_is_reused_until_anything_that_it_was_made_from_changes(copy):
    assert run(copy) == (2, True)
    assert run(copy) == (2, False)
    (copy / "kernels/core/term.py").write_text("TERM = 2\n")
    assert run(copy) == (3, True)
    (copy / "kernels/core/term.py").write_text("from ...status import TERM\n")
    for term in (3, 4):
        with (copy / "status.py").open("a") as file:
            file.write(f"TERM = {term}\n")
        assert run(copy) == (1 + term, True)


def test_damaged_code_is_compiled_again(copy):
    run(copy)
    (cached,) = copy.rglob("*.code")
    whole = cached.read_bytes()
    code = len(whole) // 2 // 512 * 512
    for damaged in (whole[:50], whole[:code] + bytes(512) + whole[code + 512 :]):
        cached.write_bytes(damaged)
        assert run(copy) == (2, True)
    assert run(copy) == (2, False)


def test_no_flipped_bit_or_cut_goes_unnoticed(tmp_path):
    path = tmp_path / "kernel.code"
    file = CacheFile(path)
    file.save("key", b"machine code")
    assert (file.load("key"), file.load("another")) == (b"machine code", None)
    whole = path.read_bytes()
    for at in range(len(whole)):
        flips = [whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :] for bit in range(8)]
        for damaged in (whole[:at], *flips):
            path.write_bytes(damaged)
            assert file.load("key") is None


def test_after_an_upgrade_and_a_failed_write_the_new_code_runs(copy):
    assert run(copy) == (2, True)
    (copy / "kernels/core/term.py").write_text("TERM = 2\n")
    # Room for a small file, such as an index, and not for the code.
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))"
    assert run(copy, no_room) == (3, True)
    assert run(copy) == (3, True)
    assert run(copy) == (3, False)


def test_a_process_from_before_an_upgrade_does_not_pass_its_code_off_as_new(copy):
    upgrade = "open('rls_service/kernels/core/term.py', 'w').write('TERM = 2')"
    assert run(copy, upgrade) == (2, True)
    assert run(copy) == (3, True)
