//! The findings of the `health` suite.

codes! {
    "health"


}
