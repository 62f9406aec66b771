//! `--prometheus` and `--junit`

use std::path::{Path, PathBuf};

use clap::Args;
use fabprov_host::system::files::{self, Attributes, IoContext};
use fabprov_model::error::{Error, Result};

use super::{Exit, tell};
use crate::runs::Run;
use crate::ui;

#[derive(Args)]
pub struct Exports {
    /// Also write metrics, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,

    /// Also write a JUnit report, for CI
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// Whole or not at all, as a scrape may come at any time.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = std::path::absolute(path).at("write", path)?;
    files::replace(&path, text.as_bytes(), &Attributes::default())
}

impl Exports {
    /// Before the run, which may take hours.
    pub fn check(&self) -> Result<()> {
        let is_no_file = |path: &&PathBuf| path.metadata().is_ok_and(|found| !found.is_file());
        match self.prometheus.iter().chain(&self.junit).find(is_no_file) {
            Some(path) => Err(Error::new(format!("{} is not a regular file", path.display()))
                .hint("name a file, as in fabprov.prom or junit.xml")),
            None => Ok(()),
        }
    }

    pub fn write(&self, run: &Run) -> Exit {
        let written = [
            self.prometheus.as_ref().map(|path| replace(path, &ui::prometheus::render(run))),
            self.junit.as_ref().map(|path| replace(path, &ui::junit::render(run))),
        ];
        let errors = written.into_iter().flatten().filter_map(Result::err);
        let told = errors.inspect(|error| tell(&format!("error: {}", ui::text::error(error))));
        if told.count() == 0 { Exit::Done } else { Exit::Failed }
    }
}
