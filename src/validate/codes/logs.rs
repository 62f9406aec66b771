//! The findings that the log of a test can show.

codes! {
    "Logs"


}
