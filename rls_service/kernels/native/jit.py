"""How kernels are compiled and cached. The one place for compiler flags."""

import functools
import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from numba import config, njit
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload

from . import interpreted
from .cache_file import CacheFile

INTERPRETED = bool(config.DISABLE_JIT)  # type: ignore[attr-defined]

# Only `contract` (fused multiply-add): the other fast-math flags remove NaN checks or reorder sums.
_FLAGS: Any = {"fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

log = logging.getLogger(__name__)


class _LinkedOnly(JITCodeLibrary):
    """Code that is always inlined. Optimising it and making machine code of it as well would be wasted."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else super().codegen


class _Inliner(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _LinkedOnly(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


def inline(function: Any) -> Any:
    """A part of a kernel, compiled into each function that uses it."""
    function.is_inlined = True
    return njit(forceinline=True, pipeline_class=_Inliner, **_FLAGS | {"no_cpython_wrapper": True})(function)


def if_pinned(setting: str, stage: Callable[[Any], int]) -> Callable[[Any], int]:
    """`stage` for a state with `setting` compiled in as true. For any other, no code and the result 0."""

    def optional(s: Any) -> int:
        return stage(s) if dict(s.form.pins).get(setting) else 0

    @overload(optional, strict=False, jit_options=_FLAGS | {"forceinline": True})
    def choose(s: Any) -> Any:
        return (lambda s: stage(s)) if dict(s.form.pins).get(setting) else (lambda s: 0)

    return optional


class _Cache(FunctionCache):
    def __init__(self, function: Any, variant: object) -> None:
        super().__init__(function)
        # With a file for each variant, processes that compile at once can't mix them up.
        suffix = hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}-{suffix}.code"
        self._cache_file: Any = CacheFile(Path(self._cache_path, name))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first loads all of numba's implementations, which finished code doesn't need.
            found = self._load_overload(signature, context)
        except Exception:  # An intact file may still name a class that has since moved.
            found = None
        if found is None:
            _announce_compiling()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError as error:
            log.warning("compiled code was not cached: %s", error)


@functools.cache
def _announce_compiling() -> None:
    log.warning("rls-service is compiling for this machine; it takes a few seconds, once")


@dataclass(frozen=True)
class Compiled:
    address: int  # for `call` from other compiled code
    function: Callable[..., Any]  # for Python; checks no types


_loaded: dict[tuple[Any, ...], Compiled] = {}


def is_loaded(function: Any, *arguments: Any) -> bool:
    return (function, *arguments) in _loaded


def load(function: Any, *arguments: Any, nogil: bool = False) -> Compiled:
    """Compile a plain function for these argument types, or load it from the disk cache."""
    key = (function, *arguments)
    if key not in _loaded and INTERPRETED:
        _loaded[key] = Compiled(*interpreted.load(function, arguments))
    elif key not in _loaded:
        dispatcher = njit(nogil=nogil, **_FLAGS)(function)
        machine = dispatcher.targetctx.codegen().magic_tuple()
        try:
            dispatcher._cache = _Cache(function, (arguments, machine, function.__code__.co_code))
        except RuntimeError:
            log.warning("no folder is writable for compiled code; set NUMBA_CACHE_DIR to start faster")
        dispatcher.compile(arguments)
        result = dispatcher.overloads[arguments]
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        _loaded[key] = Compiled(address, result.entry_point)
        _dispatchers.append(dispatcher)
    return _loaded[key]


_dispatchers: list[Any] = []  # they own the machine code
