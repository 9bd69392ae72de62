"""Every request's fields, and the one function that turns a frame into a request."""

import contextlib
import math
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Raw

from rls_service.arrays import PACKED, Flat
from rls_service.language.equation import MAX_SIGNALS
from rls_service.language.parsing import MAX_LENGTH
from rls_service.protocol import MAX_LIST_BYTES, MAX_NAME_LENGTH, NAME_PATTERN, Code, ServiceError

# Python's `re` would double the cost of decoding a sample, so the pattern is checked only by `create`.
Name = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Prefix = Annotated[str, Meta(max_length=MAX_NAME_LENGTH + 1)]
Id = int | float | Annotated[str, Meta(max_length=128)] | None
Rate = Annotated[float, Meta(ge=1e-6, le=1e9)] | None

# A lone number stands for a vector of one: MATLAB and Octave cannot tell them apart.
Array = float | bytes | list[float | list[float | list[float | list[float]]]]

# A formula's signal has an axis for time and one for a bank's members. Nil is a missing value.
Signal = float | bytes | list[float | list[float | None] | None] | None
_SignalName = Annotated[str, Meta(max_length=MAX_LENGTH)]
Signals = Annotated[dict[_SignalName, Signal], Meta(max_length=MAX_SIGNALS)]
SIGNAL_PREFIX = "signals."  # Before a signal's name in `shapes`.

# Arrays that only some models take with a sample; a spec's `sample_fields` names its own.
SAMPLE_FIELDS = ("instrument", "noise", "members")
_ARRAY_FIELDS = ("phi", "u", "x", "y", "weight", "t", "theta", *SAMPLE_FIELDS)


class Request(msgspec.Struct, tag_field="op", forbid_unknown_fields=True, kw_only=True, gc=False):
    id: Id = None
    # The shapes of arrays sent as bin, so that a transposed one is refused like a transposed list.
    shapes: dict[str, Annotated[list[int | float], Meta(max_length=4)]] | None = None


class Info(Request, tag="info"):
    pass


class Subscribed(Request, tag="subscribed"):
    topic: Prefix


class Page(Request):
    prefix: Prefix = ""
    after: Name = ""


class List(Page, tag="list"):
    pass


class Latest(Page, tag="latest"):
    pass


class Named(Request):
    name: Name


class Get(Named, tag="get"):
    covariance: bool = False
    members: Array | None = None


class TakeSnapshot(Named, tag="snapshot"):
    pass


class Predict(Named, tag="predict"):
    phi: Array | None = None
    u: Array | None = None
    x: Array | None = None  # Whichever of the two the estimator takes.
    signals: Signals | None = None


class Upload(Named, tag="upload", kw_only=True):
    """A piece of a snapshot that is too large for one `create`."""

    offset: int | float
    data: Annotated[bytes, Meta(min_length=1)]


class Change(Named):
    """A request that changes state, and so is stored and can be numbered."""

    producer: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    seq: int | float | None = None
    strict: bool = False


class Create(Change, tag="create", kw_only=True):
    name: Annotated[str, Meta(pattern=NAME_PATTERN)]
    spec: Raw = Raw()
    snapshot: bytes | None = None
    uploaded: bool = False
    publish_rate: Rate = None


class Delete(Change, tag="delete"):
    pass


class ForMembers(Change):
    """A change that a bank can limit to some of its members."""

    members: Array | None = None


class Samples(ForMembers, kw_only=True):
    y: Array | None = None
    phi: Array | None = None
    u: Array | None = None
    x: Array | None = None  # Whichever of the two the estimator takes.
    signals: Signals | None = None  # A formula's, in place of all four.
    instrument: Array | None = None
    noise: Array | None = None


class Update(Samples, tag="update"):
    weight: Array = 1.0
    t: float | None = None


class Run(Samples, tag="run"):
    weight: Array | None = None
    t: Array | None = None


class Input(ForMembers, tag="input", kw_only=True):
    u: Array


class Freeze(ForMembers, tag="freeze"):
    pass


class Resume(ForMembers, tag="resume"):
    pass


class ResetCovariance(ForMembers, tag="reset_covariance"):
    pass


class MarkGap(ForMembers, tag="mark_gap"):
    pass


class SetTheta(ForMembers, tag="set_theta", kw_only=True):
    theta: Array


class SetForgetting(ForMembers, tag="set_forgetting", kw_only=True):
    forgetting: float | Annotated[str, Meta(max_length=16)]


class SetPublishRate(Change, tag="set_publish_rate", kw_only=True):
    publish_rate: Rate


AnyRequest = (
    Update | Run | Input | Info | Subscribed | List | Latest | Get | TakeSnapshot | Predict | Create | Delete
    | Freeze | Resume | ResetCovariance | MarkGap | SetTheta | SetForgetting | SetPublishRate | Upload
)  # fmt: skip
_KINDS: tuple[type[Request], ...] = AnyRequest.__args__


def op_of(kind: type[Request]) -> str:
    return str(kind.__struct_config__.tag)


class _Op(msgspec.Struct):
    op: Annotated[str, Meta(max_length=64)] | None = None


class _Header(_Op):
    id: Id = None


_decode = msgspec.msgpack.Decoder(AnyRequest).decode
_decode_op = msgspec.msgpack.Decoder(_Op).decode
_decode_header = msgspec.msgpack.Decoder(_Header).decode
_FIELDS = ["op", *sorted({field for kind in _KINDS for field in kind.__struct_fields__})]
_Undecoded = msgspec.defstruct("_Undecoded", [(f, Raw, Raw()) for f in _FIELDS], forbid_unknown_fields=True)
_decode_raw = msgspec.msgpack.Decoder(_Undecoded).decode
_RawSignals = Annotated[dict[_SignalName, Raw], Meta(max_length=MAX_SIGNALS)]
_decode_raw_signals = msgspec.msgpack.Decoder(_RawSignals | None).decode
_decode_signal = msgspec.msgpack.Decoder(Signal).decode
_BIN_MARKERS = (0xC4, 0xC5, 0xC6)
_LONG_BIN_HEADERS = {0xC5: 3, 0xC6: 5}  # Their bytes, by their markers.
_DECODE_ERRORS = (msgspec.DecodeError, RecursionError, UnicodeError)


def decode_request(frame: bytes) -> Any:
    """The request in a frame, or ServiceError."""
    try:
        request = _decode_large(frame) if len(frame) > MAX_LIST_BYTES else _decode(frame)
    except _DECODE_ERRORS as error:
        raise _explain(frame, error) from None
    if request.shapes is not None:
        _apply_shapes(request, request.shapes)
    return request


def decode_spec(raw: bytes) -> dict[str, Any]:
    """The map in a `create` request's `spec`."""
    try:
        return msgspec.msgpack.decode(raw, type=dict[str, Any])
    except _DECODE_ERRORS as error:
        raise ServiceError(Code.BAD_REQUEST, f"spec must be a map of options: {error}") from None


def id_in(frame: bytes) -> Id:
    """The id of a request that could not be decoded, if that much can be read."""
    try:
        return _decode_header(frame).id
    except _DECODE_ERRORS:
        return None


def is_same(first: Request, second: Request) -> bool:
    """Whether two requests differ at most in their ids."""
    if type(first) is not type(second) or first.shapes != second.shapes:
        return False
    pairs = (
        (getattr(first, name), getattr(second, name)) for name in first.__struct_fields__ if name != "id"
    )
    return all(_is_equal(*pair) for pair in pairs)


def _is_equal(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return type(a) is type(b) and np.array_equal(a, b, equal_nan=True)
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_is_equal(a[name], b[name]) for name in a)
    return bool(a == b)


def copy_in(frame: bytes, request: Request) -> Any:
    """The request in a frame, if it is `request` sent again. Otherwise None."""
    try:
        copy = decode_request(frame)
    except ServiceError:
        return None
    return copy if is_same(request, copy) else None


def checked_seq(request: Change) -> int:
    seq = request.seq
    if request.producer is None or seq is None:
        raise ServiceError(Code.BAD_REQUEST, "producer and seq go together: give both or neither")
    if not (1 <= seq <= 2**53 and seq == math.floor(seq)):
        raise ServiceError(Code.BAD_REQUEST, f"seq must be a whole number from 1 to 2**53, not {seq}")
    return int(seq)


def _apply_shapes(request: Request, shapes: dict[str, list[int | float]]) -> None:
    signals = getattr(request, "signals", None) or {}
    for field, shape in shapes.items():
        packed = getattr(request, field, None) if field in _ARRAY_FIELDS else None
        if is_signal := field.startswith(SIGNAL_PREFIX):
            packed = signals.get(field.removeprefix(SIGNAL_PREFIX))
        whole = all(0 <= size < 2**31 and size == int(size) for size in shape)
        if not (
            isinstance(packed, PACKED)
            and whole
            and 0 < np.frombuffer(packed, np.uint8).size == 8 * math.prod(shape)
        ):
            raise ServiceError(
                Code.BAD_REQUEST, f"shapes: {field[:64]} must be bin of float64 in shape {shape}"
            )
        array = np.frombuffer(packed, "<f8").reshape([int(size) for size in shape])
        if is_signal:
            signals[field.removeprefix(SIGNAL_PREFIX)] = array
        else:
            setattr(request, field, array)


def _decode_large(frame: bytes) -> Any:
    """Its arrays stay in the frame, since a decoder's copy would stop every thread for milliseconds."""
    fields = {name: raw for name, raw in msgspec.structs.asdict(_decode_raw(frame)).items() if len(raw)}
    signals = _decode_raw_signals(fields["signals"]) if "signals" in fields else None
    others = [raw for name, raw in fields.items() if name != "signals"]
    views = (memoryview(raw) for raw in [*others, *(signals or {}).values()])
    if sum(len(view) for view in views if view[0] not in _BIN_MARKERS) > MAX_LIST_BYTES:
        raise ServiceError(
            Code.LIMIT, f"a request may hold {MAX_LIST_BYTES} bytes of lists: send large arrays as bin"
        )
    arrays = _in_place((name, raw) for name, raw in fields.items() if name in _ARRAY_FIELDS)
    columns = _in_place((signals or {}).items())
    outline = fields | dict.fromkeys(arrays, b"")
    if signals:
        outline["signals"] = signals | dict.fromkeys(columns, b"")
    request: Any = _decode(msgspec.msgpack.encode(outline) if arrays or columns else frame)
    for name, array in arrays.items():
        setattr(request, name, array)
    if columns:
        request.signals.update(columns)
    return request


def _in_place(values: Iterable[tuple[str, Raw]]) -> dict[str, Flat]:
    """Those that are a long bin of float64, as arrays on the frame's own memory."""
    arrays = {}
    for name, raw in values:
        view = memoryview(raw)
        if len(view) % 8 == (header := _LONG_BIN_HEADERS.get(view[0])):
            arrays[name] = np.frombuffer(view[header:], "<f8").view(Flat)
    return arrays


def _explain(frame: bytes, error: Exception) -> ServiceError:
    try:
        op = _decode_op(frame).op
    except _DECODE_ERRORS as cause:
        return ServiceError(Code.MALFORMED, f"a request is one MessagePack map: {cause}")
    ops = sorted(map(op_of, _KINDS))
    if op not in ops:
        return ServiceError(Code.BAD_REQUEST, f"op must be one of {', '.join(ops)}, not {op!r}")
    if str(error).endswith("`$.name`"):
        return ServiceError(Code.BAD_REQUEST, f"name must be 1 to {MAX_NAME_LENGTH} letters, digits and _.-")
    if "`$.signals[...]" in str(error) and (problem := _signal_at_fault(frame)):
        return ServiceError(Code.BAD_REQUEST, f"{op}: {problem}")
    return ServiceError(Code.BAD_REQUEST, f"{op}: {error}")


def _signal_at_fault(frame: bytes) -> str | None:
    """The decoder's own message leaves out a map's key."""
    with contextlib.suppress(*_DECODE_ERRORS):
        undecoded: Any = _decode_raw(frame)
        for name, raw in (_decode_raw_signals(undecoded.signals) or {}).items():
            try:
                if memoryview(raw)[0] not in _BIN_MARKERS:
                    _decode_signal(raw)
            except msgspec.ValidationError as error:
                return f"the signal {name[:64]!r}: {error}"
    return None
