"""Fits to whole records, on scipy and LAPACK. Nothing here imports numba."""

from rls_service.offline.dynamic import ChunkedARX, DynamicFit, arx
from rls_service.offline.formula import FormulaFit, fit_formula
from rls_service.offline.instrumental import iv
from rls_service.offline.linear import ChunkedLstsq, Fit, LinearFit, lstsq
from rls_service.offline.logs.fitting import fit_log
from rls_service.offline.logs.result import LogFit
from rls_service.offline.moving import MovingFit, moving_lstsq
from rls_service.offline.nonlinear import ConvergenceError, NonlinearFit, nonlinear_lstsq
from rls_service.offline.polynomial import PolynomialFit, polyfit
from rls_service.offline.prediction_error import ararx, armax, box_jenkins, identify, oe
from rls_service.offline.selection import Candidate, Selection, select_order
from rls_service.offline.validation import Validation, validate

__all__ = [
    "Candidate",
    "ChunkedARX",
    "ChunkedLstsq",
    "ConvergenceError",
    "DynamicFit",
    "Fit",
    "FormulaFit",
    "LinearFit",
    "LogFit",
    "MovingFit",
    "NonlinearFit",
    "PolynomialFit",
    "Selection",
    "Validation",
    "ararx",
    "armax",
    "arx",
    "box_jenkins",
    "fit_formula",
    "fit_log",
    "identify",
    "iv",
    "lstsq",
    "moving_lstsq",
    "nonlinear_lstsq",
    "oe",
    "polyfit",
    "select_order",
    "validate",
]
