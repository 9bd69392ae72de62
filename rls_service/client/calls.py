"""What a client can ask of a server. `Client` and `AsyncClient` both get their methods from here."""

import contextlib
import secrets
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rls_service.arrays import by_name, labels_of, numbers
from rls_service.client.gathering import pages, ping, whole_info
from rls_service.client.pipelining import WINDOW_BYTES, Estimates, Pipeline, estimate_of, joined
from rls_service.client.plans import Message, Plan, feeding, method
from rls_service.client.samples import (
    framing_bytes,
    pieces,
    rows_of,
    signal_fields,
    with_arrays,
    with_fields,
    with_signals,
)
from rls_service.language.equation import MAX_SIGNALS
from rls_service.language.tables import names_in, signals_of
from rls_service.protocol import DEFAULT_ENDPOINT, SMALL_MESSAGE_BYTES, UPLOAD_AGAIN, Code, ServiceError
from rls_service.protocol.estimates import (
    Description,
    Estimate,
    Published,
    read_description,
    read_estimate,
    read_published,
)
from rls_service.protocol.keys import KeySource
from rls_service.snapshot import Snapshot

if TYPE_CHECKING:
    from rls_service.model import Model

Messages = list[Message]

_COMPILE_SECONDS = 600.0
_MOST_UPLOADS = 5


class Calls:
    def __init__(
        self,
        endpoint: str = DEFAULT_ENDPOINT,
        timeout: float = 10.0,
        *,
        key: KeySource | None = None,
        server_key: KeySource | None = None,
    ) -> None:
        """`timeout` is how long a call waits, reconnecting and resending, before it raises TimeoutError.

        For a server that requires keys, `key` is this client's .key_secret file and `server_key` the
        server's .key file.
        """
        super().__init__()
        self._session = Pipeline(endpoint, timeout, key, server_key)

    @method
    def info(self) -> Plan[Message]:
        """The server's protocol, instance, publishing endpoint, health and limits."""
        reply = yield from whole_info(self._session)
        return {key: value for key, value in reply.items() if key not in ("ok", "id")}

    @method
    def create(
        self, name: str, estimator: Any = None, publish_rate: float | None = None, **options: Any
    ) -> Plan[None]:
        """Create from a spec or its `options`, or from an estimator or snapshot with what it has learned.

        If the name exists with the same spec, nothing changes, and a snapshot of another state is refused.
        A kind of estimator that the server has not met takes seconds to compile, and this waits for it
        while the server stays alive.
        """
        message: Message = {"op": "create", "name": name, "publish_rate": publish_rate}
        if options:
            if estimator is not None:
                raise TypeError(
                    f"create takes a spec or an estimator, or else options such as {min(options)}"
                )
            estimator = options
        if isinstance(estimator, Mapping) or hasattr(estimator, "to_dict"):
            message["spec"] = dict(estimator) if isinstance(estimator, Mapping) else estimator.to_dict()
        elif isinstance(estimator, Snapshot) or hasattr(estimator, "snapshot"):
            message["snapshot"] = (
                estimator if isinstance(estimator, Snapshot) else estimator.snapshot()
            ).to_bytes()
        else:
            raise TypeError(f"create takes a spec dict or an estimator, not {type(estimator).__name__}")
        yield from self._session.settle()
        limit = yield from self._session.message_limit()  # Once: an absent server then times out here.
        if len(message.get("snapshot", b"")) > (room := limit - 4096):
            yield from self._create_in_pieces(message, min(room, WINDOW_BYTES // 4))
        else:
            yield from self._create(message)

    @feeding
    def update(
        self, name: str, phi: Any, y: Any = None, weight: Any = None, t: float | None = None, **fields: Any
    ) -> Plan[Estimate]:
        """Give one sample and get the estimate after it. For a dynamic model `phi` is u, or None if
        `set_input` follows. For a formula it is the signals by name, and there is no `y`. `fields` are such
        as `members` and `instrument`.
        """
        message = yield from self._samples("update", name, phi, {"y": y, "weight": weight, "t": t, **fields})
        return read_estimate(name, (yield from self._session.call(message, True)))

    @feeding
    def send(
        self, name: str, phi: Any, y: Any = None, weight: Any = None, t: float | None = None, **fields: Any
    ) -> Plan[Estimates]:
        """Give one sample without waiting for it, unless too many are in flight.

        Returns the estimates of earlier samples that have come in, in order. `flush` returns the rest.
        """
        message = yield from self._samples("update", name, phi, {"y": y, "weight": weight, "t": t, **fields})
        return (yield from self._session.send(message))

    @method
    def flush(self) -> Plan[Estimates]:
        """Wait until every sample sent is stored, and return the estimates not yet returned."""
        return (yield from self._session.flush())

    @feeding
    def run(
        self, name: str, phi: Any, y: Any = None, weight: Any = None, t: Any = None, **fields: Any
    ) -> Plan[Estimate]:
        """Give a block of samples, time along the first axis. The estimate has their `innovations`.

        A formula takes a dict of arrays or a data frame, and ignores the columns that it lacks.
        A block past the server's message limit goes in pieces, and an error then leaves earlier ones taken.
        """
        arrays = yield from self._columns("run", name, phi)
        given = {"x": arrays.pop("x", None), "y": y, "weight": weight, "t": t, **fields}
        arrays |= {
            field: value if field == "members" else numbers(value, "phi or u" if field == "x" else field)
            for field, value in given.items()
            if value is not None
        }
        size = sum(np.asarray(array).nbytes for array in arrays.values())
        limit = SMALL_MESSAGE_BYTES
        if size + framing_bytes(arrays) >= SMALL_MESSAGE_BYTES // 2:
            with self._session.before_sending(name):
                limit = yield from self._session.message_limit()
        if size + framing_bytes(arrays) < limit or not (rows := rows_of(arrays)):
            message = with_fields({"op": "run", "name": name}, arrays)
            return estimate_of((message, (yield from self._session.call(message, True))))
        cut = pieces(arrays, rows, min(limit, WINDOW_BYTES // 4))
        messages = (with_fields({"op": "run", "name": name}, piece) for piece in cut)
        return joined((yield from self._session.stream(name, messages)))

    @method
    def get(self, name: str, covariance: bool = False, members: Any = None) -> Plan[Description]:
        """The whole estimate, with `stderr`, `names`, `spec`, the counters and, if asked, `covariance`.

        Describing a large bank holds up its own samples: ask for the `members` that you need.
        """
        message = with_arrays({"op": "get", "name": name, "covariance": covariance}, {"members": members})
        reply = yield from self._session.call(message)
        return read_description(name, reply)

    @method
    def model(self, name: str) -> "Plan[Model]":
        """A dynamic model's polynomials, poles and responses as they are now."""
        from rls_service.model import Model

        reply = yield from self._session.call({"op": "get", "name": name})
        if not reply.get("model"):
            raise TypeError(f"{name} is not a single dynamic model, or has no estimate yet")
        return Model.from_dict(reply["model"])

    @method
    def predict(self, name: str, phi: Any = None) -> Plan[Any]:
        """φᵀθ for one φ or for rows of them. A dynamic model predicts its next output.

        A formula predicts its side that has no parameters, from the signals of the other.
        """
        arrays = yield from self._columns("predict", name, phi)
        reply = yield from self._session.call(with_fields({"op": "predict", "name": name}, arrays))
        return np.array(reply["prediction"]) if isinstance(reply["prediction"], list) else reply["prediction"]

    @method
    def snapshot(self, name: str) -> Plan[Snapshot]:
        """The estimator's state, which `create` takes and whose `save` writes a file for `load`."""
        reply = yield from self._session.call({"op": "snapshot", "name": name})
        return Snapshot.from_bytes(reply["snapshot"])

    @method
    def list(self, prefix: str = "") -> Plan[Messages]:
        """Each estimator's `name`, `model`, `k` and `status`, in order of name."""
        return (yield from pages(self._session, "list", "estimators", prefix))

    @method
    def latest(self, prefix: str = "") -> Plan[dict[str, Published]]:
        """By name, the present estimate of each that has one. For a bank it is far quicker than `get`."""
        messages = yield from pages(self._session, "latest", "estimates", prefix)
        return {message["name"]: read_published(message) for message in messages}

    @method
    def delete(self, name: str) -> Plan[None]:
        yield from self._session.call({"op": "delete", "name": name}, True)

    @method
    def set_input(self, name: str, u: Any, members: Any = None) -> Plan[Estimate]:
        """Give u(k), after `update(name, None, y)` gave y(k)."""
        return (yield from self._command("input", name, u=u, members=members))

    @method
    def freeze(self, name: str, members: Any = None) -> Plan[Estimate]:
        """Hold θ and P. Like every command it returns the estimate, whose `k` is where it took effect."""
        return (yield from self._command("freeze", name, members=members))

    @method
    def resume(self, name: str, members: Any = None) -> Plan[Estimate]:
        return (yield from self._command("resume", name, members=members))

    @method
    def reset_covariance(self, name: str, members: Any = None) -> Plan[Estimate]:
        return (yield from self._command("reset_covariance", name, members=members))

    @method
    def mark_gap(self, name: str, members: Any = None) -> Plan[Estimate]:
        """Say that samples were lost, so that a dynamic model's lags refill."""
        return (yield from self._command("mark_gap", name, members=members))

    @method
    def set_theta(self, name: str, theta: Any, members: Any = None) -> Plan[Estimate]:
        return (yield from self._command("set_theta", name, theta=theta, members=members))

    @method
    def set_forgetting(self, name: str, forgetting: float, members: Any = None) -> Plan[Estimate]:
        message = {"op": "set_forgetting", "name": name, "forgetting": forgetting}
        return read_estimate(
            name, (yield from self._session.call(with_arrays(message, {"members": members}), True))
        )

    @method
    def set_publish_rate(self, name: str, publish_rate: float | None) -> Plan[Estimate]:
        """Publish at most this many estimates a second. None returns to the server's setting."""
        message = {"op": "set_publish_rate", "name": name, "publish_rate": publish_rate}
        return read_estimate(name, (yield from self._session.call(message, True)))

    @method
    def close(self) -> Plan[None]:
        """Wait for what `send` has in flight, then disconnect."""
        try:
            yield from self._session.flush()
        finally:
            self._session.close()

    def _create(self, message: Message) -> Plan[None]:
        deadline = time.monotonic() + _COMPILE_SECONDS
        while True:
            try:
                yield from self._session.call(dict(message))
                return
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise
                yield from ping(self._session, message["name"])

    def _create_in_pieces(self, message: Message, step: int) -> Plan[None]:
        name, data = message["name"], message.pop("snapshot")
        # Numbered, so a restarted server knows if it was taken; and apart, so it fills no gap in the samples.
        message.update(uploaded=True, producer=secrets.token_urlsafe(9), seq=1)
        for attempt in range(1, _MOST_UPLOADS + 1):
            try:
                for offset in range(0, len(data), step):
                    piece = {"offset": offset, "data": data[offset : offset + step]}
                    yield from self._session.call({"op": "upload", "name": name, **piece})
                return (yield from self._create(message))
            except ServiceError as error:
                pieces_lost = error.code == Code.BAD_REQUEST and str(error).endswith(UPLOAD_AGAIN)
                if not pieces_lost or attempt == _MOST_UPLOADS:
                    raise

    def _command(self, op: str, name: str, **arrays: Any) -> Plan[Estimate]:
        message = with_arrays({"op": op, "name": name}, arrays)
        return read_estimate(name, (yield from self._session.call(message, True)))

    def _samples(self, op: str, name: str, phi: Any, arrays: dict[str, Any]) -> Plan[Message]:
        if type(phi) not in (list, np.ndarray, float) and phi is not None:
            if isinstance(phi, Mapping) or (arrays["y"] is None and _has_names(phi)):
                signals = phi if isinstance(phi, Mapping) else {each: phi[each] for each in names_in(phi)}
                return with_signals(with_arrays({"op": op, "name": name}, arrays), signals)
            phi = (yield from self._columns(op, name, phi))["x"] if labels_of(phi) is not None else phi
        arrays["x"] = phi
        return with_arrays({"op": op, "name": name}, arrays)

    def _columns(self, op: str, name: str, table: Any) -> Plan[dict[str, Any]]:
        """As `x`, or as a formula's `signal_fields`. Columns are matched by name, as they are locally."""
        if isinstance(table, Mapping):
            with contextlib.suppress(TypeError, ValueError):
                # The server passes over spare columns, so a plain table saves asking which are needed.
                fields = signal_fields(table)
                if len(fields) <= MAX_SIGNALS and (op == "predict" or rows_of(fields)):
                    return fields
        elif not _has_names(table):
            return {"x": table}
        with self._session.before_sending(None if op == "predict" else name):
            spec = (yield from self._session.call({"op": "get", "name": name}))["spec"]
        if "formula" in spec and op != "update":
            return signal_fields(_needed(table, spec, whole=op == "run"))
        if isinstance(table, Mapping):
            raise TypeError(f"{name} takes arrays: signals by name are for a formula")
        return {"x": by_name(table, spec["names"]) if "names" in spec and "n" in spec else table}  # φ has n.


def _has_names(table: Any) -> bool:
    return labels_of(table) is not None or bool(getattr(getattr(table, "dtype", None), "names", None))


def _needed(table: Any, spec: dict[str, Any], whole: bool) -> dict[str, Any]:
    """A formula's own signals in a table, whose other columns may hold anything. `whole` asks for all."""
    from rls_service.spec import parse_spec

    formula: Any = parse_spec(spec)
    present = names_in(table)
    names = [each for each in formula.equation.signals if whole or each in present]
    return dict(zip(names, signals_of(table, names, only=False), strict=True))
