"""Reading the verdict's details out of the state: the trusted estimate, and the reasons for a status."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..arrays import Array
from ..kernels.native.memory import Memory
from ..packing import plain
from ..status import CODES
from ..trust import Reason, spread_reasons
from .recipes import Method
from .recipes.costs import replies_derive
from .recipes.derived import plain_derived, read_derived

_BLAMING = ("at_rest", "quiet", "no_variation", "systematic_error", "noisy_derivative", "too_vague")
_FROZEN = (Reason("frozen"),)
_FLAGS_A_PASS = 32


def trusted_arrays(method: Method, memory: Memory, members: Any = None) -> tuple[Array, Array, Array]:
    """θ and its standard errors, (members, outputs, n), and k. They are NaN and 0 where there is none."""
    k, theta, variance = (
        memory.read(f"trusted_{name}", members) for name in ("samples", "theta", "variance")
    )
    theta[k == 0] = variance[k == 0] = np.nan
    return theta, np.sqrt(variance if method.layout.recipe.factored else np.nan * variance), k


def plain_trusted(
    method: Method, memory: Memory, binary: bool, members: Any = None, bulk: bool = False
) -> dict[str, Any] | None:
    """As the protocol has it. Arrays are lists, or float64 bytes."""
    theta, stderr, k = trusted_arrays(method, memory, members)
    if not k.any():
        return None
    shape = (*(k.shape if method.lead else ()), *method.spec.theta_shape)
    trusted = {
        "k": plain(k.astype(int), False, bulk) if method.lead else int(k[0]),
        "theta": plain(theta.reshape(shape), binary, bulk),
        "stderr": plain(stderr.reshape(shape), binary, bulk),
    }
    if method.layout.settings.get("finds_delay"):
        delays = method.delays(memory, trusted=True)
        trusted["nk"] = plain_delays(method, delays if members is None else delays[members], bulk)
    if method.quantities.expressions and replies_derive(method.spec):
        trusted["derived"] = plain_derived(read_derived(method, memory, True, members), binary, bulk)
    return trusted


def plain_delays(method: Method, delays: NDArray[np.intp], bulk: bool) -> Any:
    """From (members, inputs), without the axes that this estimator doesn't have."""
    delays = delays if delays.shape[1] > 1 else delays[:, 0]
    return plain(delays if method.lead else np.asarray(delays[0]), False, bulk)


def kinds_of(flags: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """The different rows in order, and each row's kind. `np.unique` by rows is slow, and holds the lock."""
    kind_of = np.zeros(len(flags), np.intp)
    if (flags == flags[0]).all():
        return flags[:1], kind_of
    for start in range(0, flags.shape[1], _FLAGS_A_PASS):
        some = flags[:, start : start + _FLAGS_A_PASS]
        keys = (kind_of << _FLAGS_A_PASS) + some @ (1 << np.arange(some.shape[1])[::-1])
        _, firsts, kind_of = np.unique(keys, return_index=True, return_inverse=True)
    return flags[firsts], kind_of


def _concerned(method: Method, memory: Memory, code: str) -> NDArray[np.bool_]:
    """Which parameters a finding is about: (members, n)."""
    if code == "undetermined":
        return method.undetermined(memory)
    if code == "against_bound":
        return np.asarray(memory.read("binding").any(axis=1))
    return (memory.read("blamed") > 0) & (code in _BLAMING)


def grouped_reasons(method: Method, memory: Memory) -> list[tuple[Reason, NDArray[np.intp]]]:
    """Each different reason, with the members that have it. A bank's members mostly share a few."""
    frozen, names = memory.read("frozen") > 0, np.array(method.names, object)
    findings = np.where(frozen, 0, memory.read("findings")).astype(int)
    groups = [(_FROZEN[0], np.flatnonzero(frozen))] if frozen.any() else []
    present = int(np.bitwise_or.reduce(findings))
    for bit, code in enumerate(CODES):
        if present >> bit & 1:
            members = np.flatnonzero(findings >> bit & 1)
            kinds, kind_of = kinds_of(_concerned(method, memory, code)[members])
            if len(kinds) == 1:
                groups.append((Reason(code, tuple(names[kinds[0]])), members))
                continue
            by_kind = np.split(
                members[np.argsort(kind_of, kind="stable")], np.bincount(kind_of).cumsum()[:-1]
            )
            groups += [
                (Reason(code, tuple(names[kind])), each) for kind, each in zip(kinds, by_kind, strict=True)
            ]
    return groups


def plain_reasons(
    method: Method, memory: Memory, members: Any = None, bulk: bool = False
) -> list[dict[str, Any]] | None:
    """As the protocol has them. In a bank, `rows` are the places in the reply's arrays that have it."""
    found = []
    for reason, having in grouped_reasons(method, memory):
        rows = having if members is None else np.flatnonzero(np.isin(members, having))
        if len(rows):
            told = {"code": reason.code, "parameters": list(reason.parameters), "message": str(reason)}
            found.append(told | {"rows": plain(rows, False, bulk)} if method.lead else told)
    return found or None


def reasons_by_member(method: Method, memory: Memory) -> list[tuple[Reason, ...]]:
    return spread_reasons(grouped_reasons(method, memory), memory.count)
