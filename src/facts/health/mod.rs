//! What the `health` suite reads from a host.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Readings {}

pub fn read(_: &Query) -> Readings {
    Readings {}
}
