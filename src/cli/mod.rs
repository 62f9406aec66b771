//! The command line: one file for each command.

mod explain;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use console::style;
use serde::Serialize;

use crate::config::{Project, Selection};
use crate::error::{Error, Result};
use crate::ui;
use crate::validate::Verdict;

const JSON_FORMAT: u32 = 1;

/// Takes GPU nodes from a fresh image to a proven fabric.
#[derive(Parser)]
#[command(
    name = "fabprov",
    version,
    after_help = "Exit status: 0 done or passed, 1 failed, 2 bad input, 3 changes found by `plan --check`, 4 incomplete."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON object on stdout
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Judge a saved nccl-tests or DeepEP log
    Explain(explain::Explain),
}

/// In order of precedence: when several apply, the greatest is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done,
    ChangesFound,
    Incomplete,
    Failed,
    BadInput,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::Done,
            Verdict::Fail => Self::Failed,
            Verdict::Incomplete => Self::Incomplete,
        }
    }
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::ChangesFound => 3,
            Self::Incomplete => 4,
        }
    }
}

/// What every command that works on hosts takes.
#[derive(Args)]
struct Hosts {
    #[arg(default_value = "inventory.toml")]
    inventory: PathBuf,

    /// Only these hosts or groups: node1,node2 or 'gpu[01-08]' or 'gpu*'
    #[arg(long, value_name = "HOSTS")]
    limit: Vec<String>,

    /// Set a variable, over every other source
    #[arg(long = "var", value_name = "KEY=VALUE")]
    vars: Vec<String>,
}

impl Hosts {
    fn load(&self) -> Result<Project> {
        Project::load(
            &self.inventory,
            &Selection { limit: self.limit.clone(), vars: self.vars.clone() },
        )
    }
}

/// A closed pipe is the reader's choice, and must not change the exit status.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

/// `body` must serialize as an object.
fn print_json(body: impl Serialize, exit: Exit) {
    #[derive(Serialize)]
    struct Document<T> {
        format: u32,
        exit_code: u8,
        #[serde(flatten)]
        body: T,
    }
    let document = Document { format: JSON_FORMAT, exit_code: exit.code(), body };
    print(&(serde_json::to_string_pretty(&document).expect("every key is a string") + "\n"));
}

/// A command returns an error only before it has changed any host, so every error is bad input.
fn refuse(error: &Error, json: bool) -> Exit {
    eprint!("{} {}", style("error:").for_stderr().red().bold(), ui::text::error(error));
    if json {
        print_json(std::collections::BTreeMap::from([("error", error)]), Exit::BadInput);
    }
    Exit::BadInput
}

#[tokio::main]
pub async fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    // Each host costs a socket, and the usual soft limit is 1,024 or less.
    let files = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let _ = nix::sys::resource::getrlimit(files)
        .and_then(|(_, most)| nix::sys::resource::setrlimit(files, most.min(1 << 16), most));
    let result = match command {
        Command::Explain(command) => command.run(json),
    };
    result.unwrap_or_else(|error| refuse(&error, json)).code().into()
}
