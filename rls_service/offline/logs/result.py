"""What fitting a log gives: the fit, how it was chosen, and how good it is."""

from dataclasses import dataclass, field
from typing import Any

from rls_service.model.structure import Structure
from rls_service.offline.formula import FormulaFit
from rls_service.offline.logs.structure import orders_of
from rls_service.offline.validation import Validation
from rls_service.quantities import NO_QUANTITIES, Derived
from rls_service.rows import Rows

FORMAT = 1

_VALIDATION_KEYS = (
    "rows", "one_step_fit", "simulation_fit", "whiteness_p", "independence_p", "white", "independent",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class LogFit:
    """A static model has no `structure`, `sample_time` or `validation`. A formula may have the second."""

    fit: Any  # A LinearFit, a DynamicFit or a FormulaFit.
    structure: Structure | None
    sample_time: float | None
    validation: Validation | None = field(repr=False)
    reasons: list[str]  # Why this structure.
    warnings: list[str]  # Why not to trust it.
    notes: list[str]  # What reading the file skipped or assumed.
    origin: str
    x_names: list[str]  # The regressors', the inputs' or the signals'.
    y_names: list[str]
    gaps: int  # Jumps in time. Each is a missing sample to `fit`, but no row of the file.
    held: Rows = field(repr=False)  # The first rows, on which the structure was chosen and validated.
    all_held: bool = field(repr=False)
    derived: Derived = field(default_factory=lambda: NO_QUANTITIES)

    def summary(self) -> dict[str, Any]:
        """The keys that `rls-service fit --json` prints, with numpy's values."""
        fit = self.fit
        summary = {"format": FORMAT, "file": self.origin, "y": self.y_names}
        if isinstance(fit, FormulaFit):
            signals = dict(zip(fit.spec.equation.signals, self.x_names, strict=True))
            summary |= {"formula": fit.spec.formula, "signals": signals, "at_bounds": fit.at_bounds}
            summary |= {"sample_time": self.sample_time, "bandwidth": fit.bandwidth}
        else:
            summary["u" if self.structure else "x"] = self.x_names
        summary |= {key: getattr(fit, key) for key in ("names", "theta", "stderr", "noise_variance", "rows")}
        summary |= {"skipped": fit.skipped - self.gaps, "rank": fit.rank, "dependent": fit.dependent}
        if self.structure:
            summary |= {"orders": orders_of(self.structure), "sample_time": self.sample_time}
            summary |= {"model": fit.model.to_dict(), "stable": fit.model.stable}
            summary["poles"] = [[pole.real, pole.imag] for pole in fit.model.poles]
            summary["dc_gain"] = fit.model.dc_gain if self.x_names else None
        else:
            summary["r_squared"] = fit.r_squared
        if self.derived:
            summary["derived"] = dict(self.derived)
        if self.validation:
            summary["validation"] = {key: getattr(self.validation, key) for key in _VALIDATION_KEYS}
        return summary | {"reasons": self.reasons, "warnings": self.warnings, "notes": self.notes}
