"""Judging a fitted model, in sentences that say what to try next."""

from rls_service.arrays import Array
from rls_service.model import Model
from rls_service.model.structure import Structure
from rls_service.offline.linear import Fit
from rls_service.offline.validation import Validation, validate


def check_rank(fit: Fit) -> list[str]:
    if not fit.dependent:
        return []
    return [
        f"The data cannot tell {', '.join(fit.dependent)} apart: this is the smallest of many "
        "answers that fit equally well."
    ]


def check_model(
    model: Model, structure: Structure, u: Array | None, y: Array
) -> tuple[Validation | None, list[str]]:
    """The model's validation, if the rows allow one, and the warnings that it deserves."""
    warnings = []
    if not model.stable:
        warnings.append("The model is unstable: it has a pole on or outside the unit circle.")
    try:
        validation = validate(model, u, y)
    except ValueError as error:
        return None, [*warnings, f"Not validated: {error}."]
    if not validation.independent:
        warnings.append(
            "Past inputs still show in the residuals: the delay or an order may be wrong, or the plant "
            "may be nonlinear or changing."
        )
    elif not validation.white and not _is_output_error(structure):
        warnings.append(
            "The residuals are not white, so the parameters may be biased and their standard errors too "
            "small: try higher orders, or a noise model with --nc."
        )
    return validation, warnings


def _is_output_error(structure: Structure) -> bool:
    """An output-error model has no noise model, and is unbiased without one."""
    return any(structure.nf) and not (structure.na or structure.nc or structure.nd)
