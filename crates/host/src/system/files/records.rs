//! Small JSON files that a host keeps between runs.

use std::fs;
use std::path::Path;

use fabprov_model::error::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Attributes;
use super::replace::replace;

/// For this account alone.
pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec_pretty(value).context("encoding a record")?;
    replace(path, &json, &Attributes::PRIVATE_FILE)
}

/// For records whose loss only costs repeated work: a missing or damaged one is `None`.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
