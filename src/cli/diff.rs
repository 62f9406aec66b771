//! `fabprov diff`

use std::path::Path;

use clap::Args;
use fabprov_fleet::profiles::Catalog;
use fabprov_model::error::{Error, Result};
use fabprov_validate::logs;

use super::{Exit, Stored, print_json, print_prose, tell};
use crate::runs::{BaselineSettings, Comparison, Run};
use crate::ui;

#[derive(Args)]
pub struct Diff {
    /// Run numbers or log files, the earlier first [default: the last two runs]
    #[arg(num_args = 0..=2, value_name = "RUN|LOG")]
    sides: Vec<String>,

    /// Compare two hosts of one run instead
    #[arg(long, num_args = 2, value_names = ["A", "B"])]
    hosts: Vec<String>,

    #[command(flatten)]
    stored: Stored,
}

pub(super) fn warn_of_skipped_run(id: u32, why: Error) {
    tell(&format!("warning: run {id} is left out: {}", ui::text::error(&why)));
}

impl Diff {
    /// Those that are named, then the latest.
    fn runs(&self, count: usize) -> Result<Vec<Run>> {
        let store = self.stored.store();
        let named = self.sides.iter().map(|side| {
            let not_a_run = |_| {
                Error::new(format!("`{side}` is not the number of a run"))
                    .hint("name runs that `fabprov runs` lists, or two log files")
            };
            store.load(side.parse().map_err(not_a_run)?)
        });
        let mut runs = named.collect::<Result<Vec<_>>>()?;
        let missing = count.checked_sub(runs.len()).ok_or_else(|| {
            Error::new("--hosts compares within one run").hint("name one run, or none")
        })?;
        runs.extend(store.latest(missing, warn_of_skipped_run)?);
        Ok(runs)
    }

    fn compare(&self) -> Result<(String, Comparison)> {
        let tolerance = BaselineSettings::default().tolerance.0;
        let is_log = |side: &String| side.parse::<u32>().is_err();
        match (&self.sides[..], &self.hosts[..]) {
            (_, [first, second]) => {
                let run = &self.runs(1)?[0];
                Ok((
                    format!("Run {}: {first} → {second}", run.id),
                    Comparison::of_hosts(run, first, second, tolerance)?,
                ))
            }
            ([first, second], _) if is_log(first) && is_log(second) => {
                let catalog = Catalog::load(Path::new(""))?;
                let [before, after] =
                    [first, second].map(|log| logs::read_file(Path::new(log), None, &catalog));
                let comparison = Comparison::of_validations(&before?, &after?, tolerance);
                match comparison.figures.is_empty() {
                    true => Err(Error::new(format!("{first} and {second} have no measurement in common"))
                        .hint("they must be of one test, with the same ranks and largest size; `fabprov explain` shows each")),
                    false => Ok((format!("{first} → {second}"), comparison)),
                }
            }
            _ => {
                let runs = self.runs(2)?;
                Ok((
                    format!("Run {} → run {}", runs[0].id, runs[1].id),
                    Comparison::of_runs(&runs[0], &runs[1], tolerance),
                ))
            }
        }
    }

    pub(super) fn run(self, json: bool) -> Result<Exit> {
        let (title, comparison) = self.compare()?;
        let exit = if comparison.figures.iter().any(|figure| figure.regressed) {
            Exit::Failed
        } else {
            Exit::Done
        };
        match json {
            true => print_json(&comparison, exit),
            false => print_prose(&format!(
                "{}\n{}",
                ui::text::printable(&title),
                ui::comparison::render(&comparison)
            )),
        }
        Ok(exit)
    }
}
