"""Real-time recursive least squares: estimators, a service that holds them, and batch fits."""

import importlib
from typing import Any

# Imported on first use, so that a client never pays for numba.
_HOMES = {
    "RLS": "estimators",
    "ARX": "estimators",
    "AR": "estimators",
    "FIR": "estimators",
    "ARMAX": "estimators",
    "ELS": "estimators",
    "GLS": "estimators",
    "OE": "estimators",
    "BJ": "estimators",
    "IV": "estimators",
    "CORLS": "estimators",
    "BCLS": "estimators",
    "Gradient": "estimators",
    "GradientARX": "estimators",
    "Formula": "estimators",
    "Fusion": "estimators",
    "Bank": "estimators",
    "load": "estimators",
    "Status": "status",
    "Reason": "trust",
    "Trusted": "trust",
    "Client": "client",
    "Subscriber": "client",
    "AsyncClient": "client",
    "AsyncSubscriber": "client",
    "ServiceError": "protocol",
}
_MODULES = ("offline", "signals")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
