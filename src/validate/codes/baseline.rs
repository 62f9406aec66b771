//! The findings from comparing with earlier runs.

codes! {
    "Baselines"

    REGRESSION "regression" Failure
        "something that changed since the baseline, or hardware that has degraded"
        "undo the change; if the new figure is right, make it the baseline with --accept"
    BASELINE_UNREADABLE "baseline-unreadable" NotRun
        "the baseline is damaged, or was written by a newer release"
        "upgrade fabprov, or start a new baseline with --accept"
}
