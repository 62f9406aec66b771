//! The findings from comparing with earlier runs.

codes! {
    "Baselines"


}
