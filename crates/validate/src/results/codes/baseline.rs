//! The findings from comparing with earlier runs.

codes! {
    REGRESSION "regression" Failure
        "something that changed since the baseline, or hardware that has degraded"
        "undo the change; if the new measurement is right, make it the baseline with --accept"
    BELOW_FLEET "below-fleet" Failure
        "this host is slower than the others of its kind were, when their measurements were stored"
        "compare it with one of them: `fabprov validate --limit HOST --against OTHER`"
    PART_LOST "part-lost" NotRun
        "a GPU or an adapter fell off the bus or has another name, or `ports` leaves it out"
        "check `lspci` and `dmesg`; if it is meant to be gone, run again with --accept"
    BASELINE_UNREADABLE "baseline-unreadable" NotRun
        "the baseline is damaged, or was written by a newer release"
        "upgrade fabprov, or start a new baseline with --accept"
    WAIVER_EXPIRED "waiver-expired" Warning
        "its `until` has passed, so the finding counts again"
        "fix the fault, or give the waiver a later day"
}
