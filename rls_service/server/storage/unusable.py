"""What stands in for a stored estimator whose state holds impossible values.

The others are then served as usual. This one keeps its name and its stored bytes, which every checkpoint
carries on, and refuses all but being listed, saved and deleted.
"""

import logging
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from rls_service import estimators
from rls_service.estimators import pieces
from rls_service.protocol import Code, ServiceError
from rls_service.snapshot import ImpossibleState, Snapshot
from rls_service.spec import parse_spec

log = logging.getLogger(__name__)


class Unusable:
    samples = rejected = 0

    def __init__(self, name: str, snapshot: Snapshot, cause: ImpossibleState) -> None:
        self.problem = f"{name} could not be restored, since {cause}: save it if you wish, then delete it"
        self._snapshot, self._spec = snapshot, parse_spec(snapshot.spec)
        self.status = "misfit" if self._spec.count is None else ["misfit"] * self._spec.count

    def snapshot(self, bulk: bool = False) -> Snapshot:
        return self._snapshot

    def brief(
        self, binary: bool = False, members: Any = None, bulk: bool = False
    ) -> tuple[int, Any, Any, int, int]:
        lead = () if self._spec.count is None else (self._spec.count,)
        theta = np.full((*lead, *self._spec.theta_shape), np.nan)
        return 0, theta.tobytes() if binary else theta.tolist(), self.status, 0, 0

    def assurance(self, binary: bool = False, members: Any = None, bulk: bool = False) -> tuple[Any, Any]:
        return None, None

    def __getattr__(self, _: str) -> NoReturn:
        raise ServiceError(Code.UNUSABLE, self.problem)


def restore(name: str, snapshot: Snapshot, values: Iterable[bytes] | None = None) -> Any:
    """The estimator that a state folder holds, or its stand-in. `values` are a large one's, in pieces."""
    try:
        return estimators.restore(snapshot) if values is None else pieces.restore(snapshot, values)
    except ImpossibleState as cause:
        unusable = Unusable(name, cause.snapshot if isinstance(cause, pieces.Impossible) else snapshot, cause)
        log.error("%s", unusable.problem)
        return unusable


def in_pieces(estimator: Any) -> pieces.Pieces:
    """An estimator's snapshot, or its stand-in's."""
    if isinstance(estimator, Unusable):
        return pieces.of_snapshot(estimator.snapshot())
    return pieces.of_estimator(estimator)
