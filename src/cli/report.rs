//! `fabprov report`

use std::path::PathBuf;

use clap::Args;
use fabprov_model::error::{Context, Result};
use serde::Serialize;

use super::diff::warn_of_skipped_run;
use super::{Exit, Stored, print, print_json, tell};
use crate::runs::Baseline;
use crate::ui;

#[derive(Args)]
pub struct Report {
    /// The run's number [default: the last run]
    run: Option<u32>,

    /// The file to write [default: fabprov-report-RUN.html]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Show how the hosts have changed since this run [default: the one before]
    #[arg(long, value_name = "RUN")]
    since: Option<u32>,

    #[command(flatten)]
    stored: Stored,
}

impl Report {
    pub(super) fn run(self, json: bool) -> Result<Exit> {
        let store = self.stored.store();
        // Not the last good run: a report must not pass off an older result as the latest.
        let run = match self.run.or(store.ids().pop()) {
            Some(id) => store.load(id)?,
            None => store.latest(1, warn_of_skipped_run)?.remove(0),
        };
        let earlier = match self.since {
            Some(id) => Some(store.load(id)?),
            None => (store.ids().into_iter().rev().filter(|id| *id < run.id))
                .filter_map(|id| store.load(id).map_err(|why| warn_of_skipped_run(id, why)).ok())
                .find(|earlier| earlier.hosts.iter().any(|host| host.after.is_some())),
        };
        let baseline = store.baseline().unwrap_or_else(|error| {
            tell(&format!("warning: no baseline is shown: {}", ui::text::error(&error)));
            Baseline::default()
        });
        let html = ui::report::render(&run, earlier.as_ref(), &baseline)?;
        let path = self.output.unwrap_or_else(|| format!("fabprov-report-{}.html", run.id).into());
        std::fs::write(&path, html).with_context(|| format!("cannot write {}", path.display()))?;

        #[derive(Serialize)]
        struct Written {
            run: u32,
            path: String,
        }
        let written = Written { run: run.id, path: path.display().to_string() };
        match json {
            true => print_json(written, Exit::Done),
            false => print(&format!("Wrote run {} to {}\n", written.run, written.path)),
        }
        Ok(Exit::Done)
    }
}
