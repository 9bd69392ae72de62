"""The owner of an estimator's state: feeding it samples, commanding it, and storing it."""

import os
from collections.abc import Callable
from functools import partial
from math import isinf
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from ..arrays import Array, shaped
from ..kernels.core.drivers import SEVERAL
from ..kernels.native.memory import Memory
from ..kernels.tracking import resets
from ..packing import concatenated, flat
from ..snapshot import CORE, ImpossibleState, Snapshot
from ..spec import Spec, parse_spec
from ..spec.options import TRACKING, check_forgetting
from .block import Block, Result, checked_arrays, checked_members
from .readings import ONLY_IN_A_BANK, Readings
from .recipes import Method, method_for
from .recipes.tracking import forgetting_cells


class Estimator(Readings):
    """The base of `RLS`, `ARX` and the rest, which differ only in how they are constructed."""

    classes: ClassVar[dict[str, type["Estimator"]]] = {}  # by model
    _model: ClassVar[str]

    def __init_subclass__(cls, *, model: str | None = None) -> None:
        if model is not None:
            cls._model = model
            Estimator.classes[model] = cls

    def __init__(self, **options: Any) -> None:
        self._start(method_for(parse_spec({"model": self._model, **options}), True))

    def _start(self, method: Method) -> None:
        self._method = method
        self._memory = Memory(method.program, method.spec.count or 1)
        self._handle, self._update = self._memory.handle, method.program.update
        self._cells, self._offsets = self._memory.cells.data, method.layout.offsets  # type: ignore[assignment]

    @classmethod
    def from_spec(cls, spec: Spec, *, sized: bool) -> "Estimator":
        """`sized` allows code compiled for this n, which is faster but may have to be compiled first."""
        estimator = object.__new__(Estimator.classes[spec.model if spec.count is None else "bank"])
        estimator._start(method_for(spec, sized))
        return estimator

    def __repr__(self) -> str:
        options = self._method.spec_dict.items()
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in options if k != 'model')})"

    def update(self, phi: Any, y: Any, weight: Any = 1.0, t: Any = None) -> Any:
        """Take one sample and return its innovation, y − φᵀθ with θ from before it.

        `weight` is the inverse of the sample's relative noise variance, and `t` its time in seconds.
        """
        innovation = self._update(self._handle, phi, y, weight, t)
        return self._finish_update(innovation, phi, y, weight, t) if isinf(innovation) else innovation

    def update_unlocked(
        self, phi: Any, y: Any = None, weight: Any = 1.0, t: Any = None, **fields: Any
    ) -> Any:
        """`update`, but other threads run meanwhile. That costs some microseconds."""
        return self._update_with(phi, y, weight, t, fields)

    def _finish_update(self, outcome: float, first: Any, y: Any, weight: Any, t: Any) -> Any:
        if outcome == SEVERAL:
            start = self._offsets["innovation"]
            return self._memory.cells[start : start + self._method.y_shape[0]].copy()
        return self._update_with(first, y, weight, t, {})

    def _update_with(self, first: Any, y: Any, weight: Any, t: Any, fields: dict[str, Any]) -> Any:
        """The general way in for one sample, for any kind of array and any further fields."""
        arrays = checked_arrays(self._method, (), self._in_own_order(first), y, weight, t, fields)
        innovations = np.empty(arrays[1].shape)
        self._advance((*arrays, innovations, None), 1)
        innovations = self._method.innovations(arrays[0], innovations)
        return innovations if innovations.ndim else float(innovations)

    def _advance(self, feed: tuple[Any, ...], rows: int) -> None:
        self._method.program.advance(self._handle, feed, 1, 0, rows, 0, 1)

    def block(self, phi: Any, y: Any = None, weight: Any = None, t: Any = None, **fields: Any) -> Block:
        """Check the arguments of `run`, so that `run_block` can take them in slices and not fail midway."""
        return Block(*checked_arrays(self._method, (-1,), self._in_own_order(phi), y, weight, t, fields))

    def run(
        self, phi: Any, y: Any = None, weight: Any = None, t: Any = None, history: bool = False, **fields: Any
    ) -> Result:
        """Take samples in order, time along the first axis. `history` keeps θ after each."""
        block = self.block(phi, y, weight, t, **fields)
        self._adopt_names(getattr(phi, "columns", None))
        return self.run_block(block, history)

    def run_block(self, block: Block, history: bool = False) -> Result:
        innovations = np.empty(block.y.shape)
        thetas = np.empty((*block.y.shape, self.spec.parameters)) if history else None
        feed = (block.given, block.y, block.weights, block.times, block.members, innovations, thetas)
        self._advance(feed, len(block))
        innovations = self._method.innovations(block.given, innovations)
        return Result(innovations, self.theta if thetas is None else thetas)

    def _adopt_names(self, columns: Any) -> None:
        spec = self.spec
        if columns is None or spec.names is not None or spec.input_field != "phi":
            return
        if all(isinstance(name, str) and name for name in columns) and len(set(columns)) == spec.parameters:
            self._method = method_for(
                parse_spec(spec.to_dict() | {"names": list(columns)}), self._method.sized
            )

    def start_from(self, phi: Any, y: Any = None, weight: Any = None, t: Any = None, **fields: Any) -> Self:
        """Take a batch without forgetting, so that θ and P are its least-squares fit. Returns self."""
        fixed = self.spec.forgetting != "auto" and not self.spec.chosen(TRACKING[1:])
        kept = {name: self._memory.read(name) for name in ("forgetting", "growth") if fixed}
        try:
            for name in kept:
                self._memory.write(name, 1.0)
            Estimator.run(self, phi, y, weight, t, **fields)
        finally:
            for name, values in kept.items():
                self._memory.write(name, values)
        return self

    def _chosen(self, members: Any) -> Any:
        if members is None:
            return np.arange(self._memory.count)
        if not self._method.lead:
            raise TypeError(ONLY_IN_A_BANK)
        return checked_members(members, self._memory.count).astype(int)

    def freeze(self, members: Any = None) -> None:
        """Hold θ and P. Samples are still counted and get their innovations, and lags keep filling."""
        self._memory.write("frozen", 1.0, self._chosen(members))

    def resume(self, members: Any = None) -> None:
        self._memory.write("frozen", 0.0, self._chosen(members))

    def reset_covariance(self, members: Any = None) -> None:
        """Set P to P0 or, with none, scale it up to about 10n samples' worth. θ stays as it is."""
        if resets.reset_on_command not in self._method.layout.recipe.commands or self.spec.window:
            cause = "window" if self.spec.window else f"the model {self.spec.model!r}"
            raise ValueError(f"the covariance can't be reset with {cause}")
        for member in self._chosen(members).tolist():
            self._method.program.command(resets.reset_on_command, self._handle, member)

    def set_theta(self, theta: Any, members: Any = None) -> None:
        """Replace θ and leave P. A bank takes one θ for all, or one for each."""
        chosen, shape = self._chosen(members), self.spec.theta_shape
        values: Array = shaped(theta, "theta", (-1, *shape) if self._method.lead else shape).reshape(
            -1, *shape
        )
        lower, upper = self.spec.bounds()
        if len(values) not in (1, len(chosen)):
            raise ValueError(f"theta must be given once or for each of {len(chosen)} members")
        if not (np.abs(values) < 1e150).all():
            raise ValueError("theta must hold finite numbers below 1e150")
        if not ((lower <= values) & (values <= upper)).all():
            raise ValueError("theta must lie between lower and upper")
        self._method.set_theta(self._memory, values.reshape(len(values), -1, shape[-1]), chosen)

    def set_forgetting(self, forgetting: float, members: Any = None) -> None:
        """Change λ from the next sample on. The spec keeps the λ that it started with."""
        if self.spec.forgetting == "auto" or forgetting == "auto":
            raise ValueError('forgetting can\'t be changed to or from "auto": create a new estimator')
        value = float(shaped(forgetting, "forgetting", ()))
        check_forgetting(value)
        parse_spec(msgspec.structs.replace(self.spec, forgetting=value).to_dict())  # refuses a combination
        chosen = self._chosen(members)
        for name, cell in forgetting_cells(self._method.layout.recipe, value).items():
            self._memory.write(name, cell, chosen)

    def set_input(self, u: Any, members: Any = None) -> None:
        """Give u(k) after `update(None, y)`, as a controller that computes it from the estimate must."""
        self._method.set_input(self._memory, u, self._chosen(members))

    def has_input(self, members: Any = None) -> bool:
        """Whether `set_input` would replace a u that the latest sample has already."""
        return self._method.has_input(self._memory, self._chosen(members))

    def mark_gap(self, members: Any = None) -> None:
        """Say that samples were lost, so that lags refill rather than span the gap."""
        self._method.mark_gap(self._memory, self._chosen(members))

    def undoing(self) -> Callable[[], None]:
        """Copy the state, and return a function that puts it back."""
        return partial(np.copyto, self._memory.cells, self._memory.cells.copy())

    def snapshot(self, bulk: bool = False) -> Snapshot:
        """With `bulk` its values may be a memoryview, which is made and freed while other threads run."""
        method = self._method
        if method.lead:
            arrays = [self._memory.read(name) for name in method.layout.saved]
        else:
            arrays = [self._memory.cells.take(method.saved_cells)]
        values = concatenated(*map(flat, arrays)) if bulk else b"".join(map(flat, arrays))
        return Snapshot(method.spec_dict, method.sections, values)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `load` continues from exactly."""
        self.snapshot().save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """What `save` wrote, ready to continue."""
        try:
            estimator = restore(Snapshot.from_bytes(Path(path).read_bytes()), sized=True)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path}: {error}") from None
        if not isinstance(estimator, cls):
            raise ValueError(f"{path} holds {type(estimator).__name__}, not {cls.__name__}")
        return estimator

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy of the attributes would share this estimator's memory, by address.
        return restore, (self.snapshot(), self._method.sized)


def restore(snapshot: Snapshot, sized: bool = False) -> Estimator:
    method = method_for(parse_spec(snapshot.spec), sized)
    as_stored = snapshot.sections == method.sections and not method.lead
    as_stored = as_stored and len(snapshot.values) == 8 * len(method.saved_cells)
    # Checked before any memory is taken, since a spec may ask for far more than its snapshot holds.
    arrays = {} if as_stored else _usable_arrays(snapshot, method)
    estimator = Estimator.from_spec(method.spec, sized=sized)
    memory = estimator._memory
    if as_stored:
        memory.cells[method.saved_cells] = np.frombuffer(snapshot.values)
    for name, array in arrays.items():
        memory.write(name, array)
    if damaged := memory.first_invalid():
        raise ImpossibleState(f"the snapshot's array {damaged!r} holds an impossible value")
    return estimator


def _usable_arrays(snapshot: Snapshot, method: Method) -> dict[str, Array]:
    """All of the core, and each other section that this release keeps in the same form."""
    stored = method.refitted(snapshot.arrays())
    usable: dict[str, Array] = {}
    versions = {section.name: section.version for section in snapshot.sections}
    for section in method.sections:
        unfit = [
            (name, shape) for name, shape in section.fields if getattr(stored.get(name), "shape", 0) != shape
        ]
        if section[:2] == CORE and unfit:
            raise ValueError(
                "the snapshot's array {!r} must have shape {} to match its spec".format(*unfit[0])
            )
        if section[:2] == CORE or (versions.get(section.name) == section.version and not unfit):
            usable |= {name: stored[name] for name, _ in section.fields}
    return usable
