//! Whether what a package's extras need is installed. That depends on environment markers, which
//! only the interpreter can evaluate.

use std::collections::BTreeMap;
use std::path::Path;

use fabprov_model::error::{Context, Result};
use serde::Deserialize;

use crate::system::process::Runner;

#[derive(Default, Deserialize)]
pub struct Extras {
    /// The unmet requirements of each package that has any.
    pub lacking: BTreeMap<String, Vec<String>>,
    /// As `name[extra]`, those that their package does not have. pip ignores them.
    pub unknown: Vec<String>,
}

/// `asked` holds installed packages, each with its extras.
pub fn read(python: &Path, asked: &[(&String, &Vec<String>)], runner: &Runner) -> Result<Extras> {
    if asked.is_empty() {
        return Ok(Extras::default());
    }
    let mut command = runner.tool(python);
    command.args(["-B", "-c", include_str!("extras.py")]).current_dir("/");
    command.args(asked.iter().map(|(name, extras)| format!("{name}[{}]", extras.join(","))));
    let printed = runner.muted().try_run(&mut command)?.success("looking up the extras")?.text();
    serde_json::from_str(printed.lines().last().unwrap_or_default()).context("reading the extras")
}
