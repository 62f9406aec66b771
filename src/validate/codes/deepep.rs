//! The findings of the `deepep` suite.

codes! {
    "deepep"


}
