"""The model that a user asks of a log, and whether that makes sense for the columns that were named."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rls_service.rows import ColumnRoles


@dataclass(frozen=True)
class WantedModel:
    """`orders` holds only those that were given. They and an `intercept` of None are left to the fit."""

    orders: dict[str, Any]
    intercept: bool | None = None
    criterion: str = "bic"
    sample_time: float | None = None
    remove_means: bool = False
    formula: dict[str, Any] | None = None  # The options of its spec.

    @property
    def iterated(self) -> bool:
        return any(np.any(self.orders.get(name)) for name in ("nc", "nd", "nf"))

    def check(self, columns: ColumnRoles) -> None:
        columns.check_orders(self.orders)
        if self.formula is not None:
            if self.intercept or self.remove_means:
                raise ValueError(
                    "a formula has no --intercept or --remove-means: add a parameter for the offset"
                )
        elif columns.static:
            if self.sample_time is not None:
                raise ValueError("--sample-time belongs to a dynamic model: give --u in place of --x")
        elif columns.u is None and not self.orders:
            raise ValueError(
                "give --x for a static model, --u for a dynamic one, or --na for one with no input"
            )
        elif columns.weight:
            raise ValueError("--weight needs a static model, given with --x")
        if self.sample_time is not None and not 0 < self.sample_time < math.inf:
            raise ValueError(f"--sample-time must be a positive number of seconds, not {self.sample_time}")
