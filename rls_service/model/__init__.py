"""Dynamic models as mathematics: their orders, their polynomials, and running them through time."""

from rls_service.model.continuous import ContinuousModel
from rls_service.model.polynomial import Model

__all__ = ["ContinuousModel", "Model"]
