"""Reading an estimator: θ, its uncertainty, the verdict and the counters."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Array, by_name
from ..kernels.native.memory import Memory
from ..packing import labelled, plain
from ..quantities import Derived
from ..spec import Spec
from ..status import FROZEN, STATUS_NAMES, STATUSES, UNEXCITED, Status
from ..trust import Trusted
from . import verdict
from .recipes import Method, uncertainty
from .recipes.derived import plain_derived, read_derived, reader

if TYPE_CHECKING:
    from ..model import Model


ONLY_IN_A_BANK = "members can be chosen only in a bank"


def _counter(name: str, meaning: str) -> Any:
    def read(self: "Readings") -> Any:
        if self._method.lead:
            return self._memory.read(name).astype(int)
        return int(self._cells[self._offsets[name]])

    return property(read, doc=meaning)


def _no_bank_model(theta: Array, noise_variance: Any, delays: Any) -> "Model":
    raise TypeError("a bank has a model for each member: use bank[index].model()")


class Readings:
    """A bank's values have the members along a first axis. No array is changed by a later update."""

    _method: Method
    _memory: Memory
    _cells: "memoryview[float]"
    _offsets: dict[str, int]
    _assured: tuple[Any, tuple[Any, Any], Any] = (None, (None, None), None)
    _read_derived: Callable[[], Derived] | None = None

    samples = _counter("samples", "How many samples were taken: k.")
    rejected = _counter("rejected", "How many were missing: they held NaN or infinity, or would overflow.")
    outliers = _counter("outliers", "How many were left out, or down-weighted, as outliers.")
    changes = _counter("changes", "How many changes of the plant were detected.")
    resets = _counter("resets", "How many times the covariance was reset.")

    @property
    def spec(self) -> Spec:
        return self._method.spec

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, in θ's order."""
        return self._method.names

    def _public(self, values: Array, *, outputs: bool = True) -> Any:
        """Drop the axes, of members and of outputs, that this estimator doesn't have."""
        if outputs and not self._method.y_shape:
            values = values[:, 0]
        if self._method.lead:
            return values
        return values[0] if values.ndim > 1 else float(values[0])

    @property
    def theta(self) -> Array:
        """θ: (n,), or (outputs, n)."""
        method = self._method
        if method.lead or method.y_shape:
            return self._public(self._memory.read("theta"))
        start = self._offsets["theta"]
        return self._memory.cells[start : start + method.layout.settings["n"]].copy()

    @property
    def parameters(self) -> dict[str, Any]:
        """θ by name."""
        return dict(zip(self.names, np.moveaxis(self.theta, -1, 0).tolist(), strict=True))

    def _unit_covariance(self) -> Array:
        root = self._method.covariance_root(self._memory)
        matrix = root @ root.transpose(0, 2, 1)
        members, unknown = np.nonzero(self._method.undetermined(self._memory))
        matrix[members, unknown, unknown] = np.inf
        return matrix

    @property
    def P(self) -> Array:
        """The recursion's matrix, for unit noise. Its diagonal is infinite where the data say nothing yet."""
        return self._public(self._unit_covariance(), outputs=False)

    def _scales(self) -> Array:
        """What turns P's roots into θ's standard errors: (members, outputs, n)."""
        variance = self._method.noise_variance(self._memory) * uncertainty.share(self._memory)[:, None]
        return np.sqrt(variance[..., None] * self._method.widening(self._memory)[0])

    @property
    def covariance(self) -> Array:
        """θ's covariance: (n, n), or (outputs, n, n)."""
        unit, scales = self._unit_covariance()[:, None], self._scales()
        finite = scales[..., None] * np.where(np.isinf(unit), 0.0, unit) * scales[..., None, :]
        return self._public(np.where(np.isinf(unit), np.inf, finite))

    def _stderr(self) -> Array:
        roots = np.sqrt((self._method.covariance_root(self._memory) ** 2).sum(axis=2))
        return np.where(
            self._method.undetermined(self._memory)[:, None], np.inf, self._scales() * roots[:, None]
        )

    @property
    def stderr(self) -> Array:
        """θ's standard errors."""
        return self._public(self._stderr())

    @property
    def derived(self) -> Derived:
        """(value, stderr) by name: the spec's `derived`, and a dynamic model's gain and times."""
        read = self._read_derived
        if read is None:
            read = self._read_derived = reader(self._method, self._memory)
        return read()

    @property
    def noise_variance(self) -> Any:
        """σ² of a sample of weight 1. NaN until there are more samples than parameters."""
        return self._public(self._method.noise_variance(self._memory))

    @property
    def degrees_of_freedom(self) -> Any:
        """Those of the noise variance, for Student's t."""
        return self._public(self._method.degrees_of_freedom(self._memory), outputs=False)

    @property
    def innovation(self) -> Any:
        """The last sample's y − φᵀθ, with θ from before it."""
        return self._public(self._memory.read("innovation"))

    @property
    def normalised_innovation(self) -> Any:
        """The last update's innovation over its expected size: about N(0, 1) while the model holds."""
        read = self._memory.read
        growth = 1 + uncertainty.share(self._memory) * (1 / read("damping") - 1)
        residual = read("last_residual") / np.sqrt(read("damping"))[:, None] + 0 * read("innovation")
        with np.errstate(all="ignore"):
            return self._public(
                residual / np.sqrt(self._method.noise_variance(self._memory) * growth[:, None])
            )

    @property
    def memory(self) -> Any:
        """How many samples' worth of information the estimate rests on."""
        return self._public(self._memory.read("worth") * self._method.layout.recipe.stride, outputs=False)

    @property
    def forgetting(self) -> Any:
        """The λ in use."""
        stride, for_a_row = self._method.layout.recipe.stride, self._memory.read("forgetting")
        return self._public(
            for_a_row if stride == 1 else (for_a_row ** (1 / stride)).round(14), outputs=False
        )

    def _codes(self, members: Any = None) -> Array:
        return np.where(
            self._memory.read("frozen", members) > 0, FROZEN, self._memory.read("verdict", members)
        )

    @property
    def status(self) -> Any:
        """The verdict, a `Status`; for a bank, a list of them."""
        if self._method.lead:
            return [STATUSES[code] for code in self._codes().astype(int).tolist()]
        cells, offsets = self._cells, self._offsets
        return Status.frozen if cells[offsets["frozen"]] else STATUSES[int(cells[offsets["verdict"]])]

    @property
    def reasons(self) -> Any:
        """Why the status is not `ok`: a tuple of `Reason`; for a bank, a list of them."""
        reasons = verdict.reasons_by_member(self._method, self._memory)
        return reasons if self._method.lead else reasons[0]

    @property
    def trusted(self) -> Trusted | None:
        """The last estimate that the data confirmed, or None before the first."""
        method = self._method
        theta, stderr, k = verdict.trusted_arrays(method, self._memory)
        if not k.any():
            return None
        delays = self._found_delays(trusted=True)
        model = partial(_no_bank_model if method.lead else method.model, noise_variance=np.nan, delays=delays)
        samples = k.astype(int) if method.lead else int(k[0])
        derived = read_derived(method, self._memory, True)
        return Trusted(self._public(theta), self._public(stderr), samples, derived, model)

    @property
    def unexcited(self) -> Any:
        """The names of the parameters that the data can't determine now."""
        return self._unexcited(False)

    def _unexcited(self, bulk: bool) -> Any:
        status = self._memory.read("verdict")[:, None]
        chosen = (status == UNEXCITED) & (self._memory.read("blamed") > 0)
        chosen |= self._method.undetermined(self._memory)
        names = np.array(self.names, object)
        kinds, kind_of = verdict.kinds_of(chosen)
        rows = labelled([tuple(names[kind]) for kind in kinds], kind_of, bulk)
        return rows if self._method.lead else rows[0]

    def _quantile(self, level: float) -> Array:
        return uncertainty.quantile(level, self._method.degrees_of_freedom(self._memory))[:, None]

    def confidence_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper limits of each parameter."""
        half = self._public(self._quantile(level)[:, :, None] * self._stderr())
        lower, upper = self.spec.bounds()
        return np.maximum(self.theta - half, lower), np.minimum(self.theta + half, upper)

    def _predicted(self, values: Array) -> Any:
        """From (..., members, outputs) to this estimator's own axes."""
        values = values.reshape((*values.shape[:-2], *self._method.lead, *self._method.y_shape))
        return values if values.ndim else float(values)

    def _in_own_order(self, table: Any) -> Any:
        """Columns that carry this estimator's names are matched by name."""
        spec = self.spec
        return by_name(table, spec.names) if spec.names and spec.input_field == "phi" else table

    def predict(self, phi: Any = None) -> Any:
        """φᵀθ for one φ or for rows of them. A dynamic model predicts its next output, given u if nk is 0."""
        return self._predicted(self._method.prediction(self._memory, self._in_own_order(phi))[0])

    def prediction_interval(self, phi: Any = None, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper limits of a new y, which carries noise of its own."""
        memory, method = self._memory, self._method
        centre, rows = method.prediction(memory, self._in_own_order(phi))
        leverage = (np.einsum("...ki,kij->...kj", rows, method.covariance_root(memory)) ** 2).sum(axis=-1)
        leverage[uncertainty.reaches_diffuse(memory, rows)] = np.inf
        spread = method.new_sample_noise() + uncertainty.share(memory) * leverage
        variance = method.noise_variance(memory) * spread[..., None]
        if "free_theta" in method.layout.saved:  # the noise was measured about the unbounded fit
            variance += (
                np.einsum("...kj,koj->...ko", rows, memory.read("free_theta") - memory.read("theta")) ** 2
            )
        centre, half = self._predicted(centre), self._predicted(self._quantile(level) * np.sqrt(variance))
        return centre - half, centre + half

    def model(self) -> "Model":
        """A dynamic model's polynomials, poles and responses as they are now."""
        model = _no_bank_model if self._method.lead else self._method.model
        return model(self.theta, self.noise_variance, self._found_delays(trusted=False))

    def _found_delays(self, *, trusted: bool) -> Any:
        """None unless nk is "auto"."""
        method = self._method
        return method.delays(self._memory, trusted)[0] if method.layout.settings.get("finds_delay") else None

    @property
    def nk(self) -> Any:
        """The delay in samples as it is now; with several inputs, a tuple. A bank's is an array."""
        delays = self._method.delays(self._memory)
        if not delays.shape[1]:
            raise AttributeError(f"this {self.spec.model!r} model has no input u, and so no nk")
        if self._method.lead:
            return delays if delays.shape[1] > 1 else delays[:, 0]
        return tuple(delays[0].tolist()) if delays.shape[1] > 1 else int(delays[0, 0])

    def brief(
        self, binary: bool = False, members: Any = None, bulk: bool = False
    ) -> tuple[int, Any, Any, int, int]:
        """(k, θ, status, changes, resets) as plain values, quickly. θ is a list, or float64 bytes.

        Here and below, `members` are a bank's, and `bulk` leaves a large array for `packing.pack`.
        """
        if members is not None:
            raise TypeError(ONLY_IN_A_BANK)
        cells, offsets, method = self._cells, self._offsets, self._method
        if method.y_shape:
            theta = plain(self.theta, binary, bulk)
        else:
            start = offsets["theta"]
            view = cells[start : start + method.layout.settings["n"]]
            theta = view.tobytes() if binary else view.tolist()
        return (
            int(cells[offsets["samples"]]),
            theta,
            "frozen" if cells[offsets["frozen"]] else STATUS_NAMES[int(cells[offsets["verdict"]])],
            int(cells[offsets["changes"]]),
            int(cells[offsets["resets"]]),
        )

    def assurance(self, binary: bool = False, members: Any = None, bulk: bool = False) -> tuple[Any, Any]:
        """`trusted` and `reasons` as plain values, or None. They rarely change, so the last are kept."""
        if members is not None:
            raise TypeError(ONLY_IN_A_BANK)
        cells, offsets, method = self._cells, self._offsets, self._method
        moment = cells[offsets["reviews"]], cells[offsets["findings"]], cells[offsets["frozen"]], binary, bulk
        if moment != self._assured[0]:
            _, (_, reasons), concerns = self._assured
            now = moment[1:3], self._memory.cells[method.blame_cells].tobytes()
            if now != concerns:
                reasons = verdict.plain_reasons(method, self._memory)
            trusted = verdict.plain_trusted(method, self._memory, binary, None, bulk)
            self._assured = moment, (trusted, reasons), now
        return self._assured[1]

    def describe(self, binary: bool = False, bulk: bool = False) -> dict[str, Any]:
        """The whole estimate as plain values. θ and its standard errors are lists, or float64 bytes."""
        k, theta, status, changes, resets = self.brief(binary, bulk=bulk)
        description = {"k": k, "theta": theta, "status": status, "changes": changes, "resets": resets}
        description["stderr"] = plain(self.stderr, binary, bulk)
        description["derived"] = plain_derived(self.derived, binary, bulk)
        trusted, reasons = self.assurance(binary, bulk=bulk)
        if trusted and "derived" not in trusted and description["derived"]:
            quantities = read_derived(self._method, self._memory, True)
            trusted = trusted | {"derived": plain_derived(quantities, binary, bulk)}
        description["trusted"] = trusted
        description["reasons"] = reasons or []
        description |= {"names": list(self.names), "unexcited": self._unexcited(bulk)}
        for name in _DESCRIBED:
            description[name] = plain(np.asarray(getattr(self, name)), False, bulk)
        if (delays := self._method.delays(self._memory)).size:
            description["nk"] = verdict.plain_delays(self._method, delays, bulk)
        if self.spec.input_field == "u" and not self._method.lead:
            description["model"] = self.model().to_dict()
        return description


_DESCRIBED = (
    "innovation",
    "normalised_innovation",
    "noise_variance",
    "degrees_of_freedom",
    "memory",
    "forgetting",
    "rejected",
    "outliers",
)
