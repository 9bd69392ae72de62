"""How one generator becomes both a blocking method and an awaitable one."""

import functools
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

import zmq

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)

Message = dict[str, Any]

# A plan yields a socket and the seconds to wait on it, and is sent the next frame, or None.
Plan = Generator[tuple[zmq.Socket, float], bytes | None, R]


class Blocking:
    """The base of classes whose `_drive` runs a plan to its end."""


class Awaiting:
    """The base of classes whose `_drive` is a coroutine."""


class DrivenMethod(Protocol[P, R_co]):
    @overload
    def __get__(self, owner: Awaiting, kind: Any) -> Callable[P, Coroutine[Any, Any, R_co]]: ...
    @overload
    def __get__(self, owner: Blocking, kind: Any) -> Callable[P, R_co]: ...


def method(plan: Callable[Concatenate[Any, P], Plan[R]]) -> DrivenMethod[P, R]:
    @functools.wraps(plan)
    def driven(self: Any, *arguments: P.args, **keywords: P.kwargs) -> Any:
        return self._drive(plan(self, *arguments, **keywords))

    return cast(DrivenMethod[P, R], driven)


def feeding(plan: Callable[Concatenate[Any, P], Plan[R]]) -> DrivenMethod[P, R]:
    """A method that gives samples to a name. Its driver reports the gap if the plan never gets its turn."""

    @functools.wraps(plan)
    def driven(self: Any, name: str, *arguments: Any, **keywords: Any) -> Any:
        return self._drive(plan(self, name, *arguments, **keywords), name)  # type: ignore[arg-type]

    return cast(DrivenMethod[P, R], driven)
