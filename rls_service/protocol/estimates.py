"""An estimate as a client sees it, made from a reply or from a published message."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rls_service.quantities import Derived
from rls_service.status import Status
from rls_service.trust import Reason, Trusted, spread_reasons

if TYPE_CHECKING:
    from rls_service.model import Model

_STATUSES = {status.value: status for status in Status}


@dataclass(slots=True, eq=False)
class Estimate:
    """θ after a sample, a block or a command. A bank's values have its members along a first axis."""

    name: str
    k: int
    theta: NDArray[np.float64]
    innovation: Any  # The latest sample's: a float or an array. NaN when there is none to report.
    status: Any  # A Status, or a bank's list of them.
    t: float | None = None
    events: tuple[str, ...] = ()  # "change", "reset", or the op of a command.
    innovations: NDArray[np.float64] | None = None  # A block's.
    members: list[int] | None = None  # Set when the values are for just these members of a bank.
    duplicate: bool = field(default=False, repr=False)  # It was resent, and the first reply was lost.
    gap: bool = field(default=False, repr=False)  # Samples before this one never arrived.
    _message: dict[str, Any] = field(default_factory=dict, repr=False)  # Read only when asked for.

    @property
    def trusted(self) -> Trusted | None:
        """The last estimate that the data confirmed, or None before the first."""
        plain = self._message.get("trusted")
        if plain is None:
            return None
        shape, k = (self._message.get("shapes") or {}).get("theta", -1), plain["k"]
        theta, stderr = _array(plain["theta"], shape), _array(plain["stderr"], shape)
        derived = _derived(plain.get("derived"), theta.shape[:-1])
        return Trusted(theta, stderr, k if type(k) is int else np.array(k), derived, self._model_maker())

    @property
    def reasons(self) -> Any:
        """Why the status is not `ok`: a tuple of `Reason`; for a bank, a list of them."""
        plain = self._message.get("reasons") or ()
        groups = [(Reason(each["code"], tuple(each["parameters"])), each.get("rows", [0])) for each in plain]
        if isinstance(self.status, list):
            return spread_reasons(groups, len(self.status))
        return spread_reasons(groups, 1)[0]

    def _model_maker(self) -> Any:
        return None


@dataclass(slots=True, eq=False)
class Published(Estimate):
    """An estimate that a subscriber received."""

    instance: str = field(default="", repr=False)
    counter: int = 0
    changes: int = 0
    resets: int = 0
    missed: int = 0  # Messages for this name that this subscriber did not get since the one before.
    restarted: bool = False  # The server has restarted since the one before.
    repeat: bool = field(default=False, repr=False)  # Not news, but the estimate as it stood.
    omitted: tuple[str, ...] = field(default=(), repr=False)  # Too large to publish: ask with `get`.


@dataclass(slots=True, eq=False)
class Description(Estimate):
    """The reply to `get`. Each of its `fields` is also an attribute: `names`, `spec`, `rejected`..."""

    stderr: NDArray[np.float64] | None = None
    fields: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def parameters(self) -> dict[str, Any]:
        """θ by name."""
        return dict(zip(self.names, np.moveaxis(self.theta, -1, 0).tolist(), strict=True))

    @property
    def derived(self) -> Derived:
        """(value, stderr) by name: the spec's `derived`, and a dynamic model's gain and times."""
        return _derived(self.fields.get("derived"), self.theta.shape[:-1])

    def _model_maker(self) -> Any:
        from rls_service.spec import parse_spec

        structure_at = None if "count" in self.spec else getattr(parse_spec(self.spec), "structure_at", None)
        structure = structure_at and structure_at(self.fields["trusted"].get("nk"))
        return structure and (lambda theta: structure.model(theta, self.spec.get("sample_time")))

    def __getattr__(self, name: str) -> Any:
        if name == "fields" or name not in self.fields:
            raise AttributeError(f"the server's description has no {name!r}")
        if name == "model":
            return _ModelField(self.fields[name])
        return np.array(self.fields[name]) if name in ("P", "covariance") else self.fields[name]


class _ModelField(dict[str, Any]):
    """The plain map that `get` carries. Called, it gives the `Model`, as an estimator's `model()` does."""

    def __call__(self) -> "Model":
        from rls_service.model import Model

        return Model.from_dict(self)


def read_estimate(name: str, reply: dict[str, Any]) -> Estimate:
    return Estimate(name, *_values(reply), "duplicate" in reply, "gap" in reply, reply)


def read_description(name: str, reply: dict[str, Any]) -> Description:
    fields = {key: value for key, value in reply.items() if key not in ("ok", "id")}
    return Description(name, *_values(reply), False, False, reply, np.array(reply["stderr"], float), fields)


def read_published(message: dict[str, Any], missed: int = 0, restarted: bool = False) -> Published:
    return Published(
        message["name"], *_values(message), False, False, message, message["instance"],
        message["counter"], message["changes"], message["resets"], missed, restarted, "repeat" in message,
        tuple(message.get("omitted", ())),
    )  # fmt: skip


def _values(reply: dict[str, Any]) -> tuple[int, Any, Any, Any, Any, Any, Any, Any]:
    get = reply.get
    shapes = get("shapes") or {}
    innovation, innovations, status = get("innovation", math.nan), get("innovations"), reply["status"]
    if type(innovation) is not float:
        innovation = _array(innovation, shapes.get("innovation", -1))
    if innovations is not None:
        innovations = _array(innovations, (-1, *shapes.get("innovation", ())))
    return (
        reply["k"],
        _array(reply["theta"], shapes.get("theta", -1)),
        innovation,
        _STATUSES[status] if type(status) is str else [_STATUSES[each] for each in status or ()],
        get("t"),
        tuple(get("events", ())),
        innovations,
        get("members"),
    )


def _derived(plain: dict[str, Any] | None, shape: tuple[int, ...]) -> Derived:
    pairs = plain or {}
    if shape:
        pairs = {name: [_array(each, shape) for each in pair] for name, pair in pairs.items()}
    return Derived.of(pairs)


def _array(value: Any, shape: Any) -> NDArray[np.float64]:
    if type(value) is bytes:
        return np.frombuffer(value, "<f8").reshape(shape).copy()
    return np.array(() if value is None else value, float)
