"""The migration from stored format 1, which kept the monitors' working state beside what was learned.

Snapshots, checkpoints, logs and recordings all come through here. Each array goes to its section.
"""

from rls_service.arrays import Array

# The arrays that mean the same in format 2. An estimator has those of its own model and options.
_LEARNED = """
    samples rejected changes resets outliers frozen forgetting growth undetermined theta U d diffuse
    diffuse_scale
    worth weight_sum weight_squares residual_squares freedom changes_answered clock late_samples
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
    ("auto", 1): """
        boost boost_slope last_f motion shadow wins
    """,
    ("channel dissent", 1): """
        dissent
    """,
    ("colour", 1): """
        colour_samples dormant_worth smoothed_power step_once step_power step_twice
    """,
    ("evidence", 1): """
        findings heard heard_e heard_e_lagged heard_f heard_f_lagged heard_fe heard_fe_lagged
        heard_last_f heard_level heard_y
    """,
    ("gaps", 1): """
        recovering unbroken usual_unbroken
    """,
    ("gradient watch", 1): """
        fresh_power fresh_reach idle previous_energy progress watched_count watched_errors
        watched_outputs watched_power watched_score watched_sum watched_weight
    """,
    ("guard", 1): """
        ceiling earlier_power gate limit listening power
    """,
    ("input test", 1): """
        input_correlations recent_residuals
    """,
    ("latest", 1): """
        damping innovation verdict
    """,
    ("monitor", 1): """
        alarm_scale burst changing colour heat idle_reviews input_colour last_fitted_residual
        last_residual loud_reviews misfitting pending pending_damping pending_keep pending_lagged
        pending_squares recent_variance reviews rounding_variance shift_down shift_up strained
        usual_reviews usual_variance
    """,
    ("outliers", 1): """
        dissent_run outlier_rate unconfirmed wariness
    """,
    ("resets", 1): """
        opened
    """,
    ("rest", 1): """
        repeated_share still_samples
    """,
    ("settling", 1): """
        epoch_lagged epoch_length epoch_residual epoch_rested epoch_samples epoch_squares
        epoch_theta epoch_variance epoch_worth last_move proven recent_power
    """,
    ("start", 1): """
        kept_for kept_rows kept_theta
    """,
}


def migrate(old: dict[str, Array]) -> dict[tuple[str, int], dict[str, Array]]:
    """Format 2's arrays, by the name and version of their section."""
    core = {_NEW_NAMES[name]: array for name, array in old.items() if name in _NEW_NAMES}
    carried = {
        key: {name: old[name] for name in names.split() if name in old} for key, names in _CARRIED.items()
    }
    return {("core", 1): core, **carried}
