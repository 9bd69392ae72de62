"""The migration from stored format 1, which kept the monitors' working state beside what was learned.

Snapshots, checkpoints, logs and recordings all come through here. What was learned is kept, with the last
sample's status and innovation. The monitors that were replaced start afresh.
"""

import numpy as np

from rls_service.arrays import Array
from rls_service.status import QUIET, SYSTEMATIC, TOO_FEW

# The arrays that mean the same in format 2. An estimator has those of its own model and options.
_LEARNED = """
    samples rejected changes resets outliers frozen forgetting growth undetermined theta U d diffuse
    diffuse_scale worth weight_sum weight_squares changes_answered clock late_samples
    free_theta binding window_taken window_age window_count window_squares window_peak window_least_d
    window_weights window_y window_phi lag_rows ring lag_time prefilter_row prefilter_y prefilter_phi
    origin_known origin_y origin_u gradients epoch epoch_undetermined calm_epochs failed_epochs settled
    until_solve singular reduced_y reduced_phi reduced_inverse lowest_y highest_y auxiliary_theta plain_theta
    correlated_samples mean_y mean_u recent_steps variance_u covariances
    descent_steps descent_energy usual_energy moments cross_moments moment_mass
"""
_NEW_NAMES = {name: name for name in _LEARNED.split()} | {
    "descent_clock": "clock",
    "descent_late": "late_samples",
}
_CARRIED = {
    ("channel dissent", 1): "dissent",
    ("gaps", 1): "recovering unbroken usual_unbroken",
    ("latest", 2): "damping innovation last_residual verdict",
    ("start", 1): "kept_for kept_rows kept_theta",
}
_FINDINGS = np.array([TOO_FEW, 0.0, QUIET, SYSTEMATIC])  # the nearest reason for each verdict


def migrate(old: dict[str, Array]) -> dict[tuple[str, int], dict[str, Array]]:
    """Format 2's arrays, by the name and version of their section."""
    core = {_NEW_NAMES[name]: array for name, array in old.items() if name in _NEW_NAMES}
    carried = {
        key: {name: old[name] for name in names.split() if name in old} for key, names in _CARRIED.items()
    }
    try:
        with np.errstate(all="ignore"):  # impossible values are refused later, by name
            core |= _noise_sums(old)
            findings = _FINDINGS.take(old["verdict"].astype(int), mode="clip")
    except KeyError as name:
        raise ValueError(f"the snapshot lacks the array {name}") from None
    carried["latest", 2]["findings"] = np.asarray(findings)
    return {("core", 1): core, **carried}


def _noise_sums(old: dict[str, Array]) -> dict[str, Array]:
    """A window had sums of its own. Otherwise the samples since the last review were still to be added."""
    if "window_squares" in old:
        squares = np.maximum(old["window_squares"], 0.0)
        freedom = old["window_count"] - old["d"].shape[-1] + old["undetermined"]
    else:
        share = np.where(old["weight_sum"] > 0, old["weight_squares"] / old["weight_sum"], 1.0)
        share = np.maximum(share, 0.5) * old["forgetting"]
        squares = old["residual_squares"] + old["pending_squares"]
        freedom = old["freedom"] + share * old["pending"] + (1 - share) * old["pending_damping"]
    return {"residual_squares": squares, "freedom": np.asarray(freedom)}
