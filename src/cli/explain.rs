//! `fabprov explain`

use std::path::{Path, PathBuf};

use clap::Args;
use fabprov_fleet::profiles::Catalog;
use fabprov_model::error::Result;
use fabprov_validate::logs::{Kind, LowLatencyPath, Reader, Standard};
use fabprov_validate::{Floors, Subject, Validation};
use serde::Serialize;

use super::{Exit, print_json, print_prose};
use crate::ui;

#[derive(Args)]
pub struct Explain {
    /// What a test, a job or a build printed, or the JSON file of nccl-tests; gzip is read, and `-` is stdin
    log: PathBuf,

    /// Hold it to this profile's floors [default: the profile of the GPU that the log names]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,

    /// What carried the data of DeepEP's low-latency test, which its log does not say
    #[arg(long)]
    path: Option<LowLatencyPath>,
}

#[derive(Serialize)]
struct Explanation {
    tests: Vec<Kind>,
    summary: Vec<String>,
    #[serde(flatten)]
    validation: Validation,
}

impl Explain {
    pub(super) fn run(self, json: bool) -> Result<Exit> {
        let catalog = Catalog::load(Path::new("."))?;
        let profile = self.profile.as_deref().map(|name| catalog.get(name)).transpose()?;
        let reader = match self.log.to_str() {
            Some("-") => Reader::read(std::io::stdin().lock(), "stdin")?,
            _ => Reader::open(&self.log)?,
        };
        let validation = reader.judge(&Standard {
            catalog: Some(&catalog),
            path: self.path,
            ..Standard::new(Subject::Log, profile, &Floors::default())
        });
        let (exit, summary) = (validation.verdict.into(), reader.summary());
        if json {
            print_json(Explanation { tests: reader.kinds(), summary, validation }, exit);
        } else {
            if !summary.is_empty() {
                print_prose(&(summary.join("\n") + "\n\n"));
            }
            print_prose(&ui::findings::render(&validation));
        }
        Ok(exit)
    }
}
