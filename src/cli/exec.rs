//! `fabprov exec`

use std::sync::Arc;

use clap::Args;
use console::style;
use fabprov_fleet::engine::Fleet;
use fabprov_fleet::transport::{CallOptions, Handle};
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::RunJob;
use fabprov_protocol::{Ending, Job};
use fabprov_validate::Time;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::suites::SuiteOptions;
use super::{Exit, Hosts, connector, print, print_json};
use crate::runs::HostReport;
use crate::ui::{self, text};

/// Of all hosts together. Each keeps its share, but at least `LEAST_KEPT`.
const MOST_KEPT: usize = 32 << 20;
const LEAST_KEPT: usize = 16 << 10;

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    hosts: Hosts,

    /// Run it as root
    #[arg(long = "become")]
    as_root: bool,

    /// End it, and all that it started, after this long
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Time,

    /// A program and its arguments, or one string for a shell
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

/// The beginning of a stream, and a hash of all of it.
#[derive(Default)]
struct Kept {
    text: String,
    lines_left_out: usize,
    hash: Sha256,
}

impl Kept {
    fn add(&mut self, line: &str, limit: usize) {
        self.hash.update(line);
        self.hash.update("\n");
        if self.lines_left_out == 0 && self.text.len() + line.len() < limit {
            self.text.extend([line, "\n"]);
        } else {
            self.lines_left_out += 1;
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Answer {
    /// `None` if it did not exit by itself.
    exit_code: Option<i32>,
    /// How it ended, unless with 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<String>,
    stdout: String,
    stderr: String,
    lines_left_out: usize,
    /// Hosts are folded only if what was left out is equal too.
    #[serde(skip)]
    hash: Vec<u8>,
}

impl Answer {
    fn render(&self) -> String {
        let mut body = self.stdout.clone();
        if self.lines_left_out > 0 {
            body += &format!("({} more lines were left out)\n", self.lines_left_out);
        }
        body = text::printable(&(body + &self.stderr));
        match &self.failure {
            Some(how) => {
                body += &format!("{} it {}", style("FAILED:").red().bold(), text::printable(how))
            }
            None if body.is_empty() => body += "(no output)",
            None => {}
        }
        text::indent(&body, 2)
    }
}

impl Exec {
    async fn run_on(&self, handle: &Handle, limit: usize) -> Result<Answer> {
        let job = match &self.command[..] {
            [script] => Job::new(["/bin/sh", "-c", script], self.timeout.0),
            argv => Job::new(argv, self.timeout.0),
        };
        let kept = Arc::new(Mutex::new(Kept::default()));
        let sink = kept.clone();
        let progress = Arc::new(move |line: String| sink.lock().add(&line, limit));
        let options = CallOptions { as_root: self.as_root, progress: Some(progress) };
        let end = handle.call_with(RunJob(job), &options).await?;
        let Kept { text, lines_left_out, hash } = std::mem::take(&mut *kept.lock());
        Ok(Answer {
            exit_code: if let Ending::Exited(code) = end.ending { Some(code) } else { None },
            failure: (end.ending != Ending::Exited(0)).then(|| end.ending.to_string()),
            stdout: text,
            stderr: end.stderr,
            lines_left_out,
            hash: hash.finalize().to_vec(),
        })
    }

    pub(super) async fn run(self, json: bool) -> Result<Exit> {
        let mut project = self.hosts.load()?;
        let suites = SuiteOptions::default().load(Some(&project))?;
        let fleet =
            Fleet::reaching_nodes(&mut project, &suites.settings.profiles, &connector()?).await?;
        let limit = (MOST_KEPT / fleet.project().hosts.len().max(1)).max(LEAST_KEPT);
        let run = async |(name, handle)| (name, self.run_on(handle, limit).await);
        let answers: Vec<(&str, _)> = join_all(fleet.handles().map(run)).await;
        fleet.close().await;

        let exit_of = |answer: &Result<Answer>| match answer {
            Ok(Answer { failure: None, .. }) => Exit::Done,
            Err(error) if error.is(ErrorKind::Unavailable) => Exit::Incomplete,
            _ => Exit::Failed,
        };
        let exit = answers.iter().map(|(_, answer)| exit_of(answer)).max().unwrap_or(Exit::Done);
        if json {
            print_as_json(&answers, exit)
        } else {
            print_folded(&answers)
        }
        Ok(exit)
    }
}

/// The commonest answer comes first, so that the odd ones out end up nearest the prompt.
fn print_folded(answers: &[(&str, Result<Answer>)]) {
    let mut groups =
        text::by_hosts(answers.iter().filter_map(|(name, it)| Some((*name, it.as_ref().ok()?))));
    groups.sort_by_key(|(names, _)| std::cmp::Reverse(names.len()));
    for (names, answers) in groups {
        print(&(text::heading(&names) + &answers[0].render()));
    }
    let unreached = answers.iter().filter_map(|(name, answer)| {
        let error = Some(answer.as_ref().err()?.clone());
        Some(HostReport { name: (*name).into(), error, ..HostReport::default() })
    });
    print(&ui::tasks::problems(&Vec::from_iter(unreached)));
}

fn print_as_json(answers: &[(&str, Result<Answer>)], exit: Exit) {
    #[derive(Serialize)]
    struct Host<'a> {
        name: &'a str,
        #[serde(flatten)]
        answer: Option<&'a Answer>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Error>,
    }
    let hosts = answers.iter().map(|(name, it)| Host {
        name,
        answer: it.as_ref().ok(),
        error: it.as_ref().err(),
    });
    print_json(std::collections::BTreeMap::from([("hosts", Vec::from_iter(hosts))]), exit);
}
