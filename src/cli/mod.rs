//! The command line: one file for each command.

mod apply;
mod bundle;
mod deadline;
mod debts;
mod diff;
mod draining;
mod exec;
mod explain;
mod exports;
mod fabric;
mod facts;
mod graph;
mod init;
mod offenders;
mod plan;
mod playbook;
mod prompt;
mod proving;
mod recording;
mod report;
mod runs;
mod saved_plan;
mod schema;
mod suites;
mod validate;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{Args, CommandFactory, Parser, Subcommand};
use console::style;
use fabprov_fleet::config::{Place, Project, Selection, Tags};
use fabprov_fleet::transport::{Connector, Operator};
use fabprov_model::error::{Error, Result};
use fabprov_validate::Verdict;
use serde::Serialize;

use crate::runs::{HostReport, Service, Status, Store};
use crate::ui;

const JSON_FORMAT: u32 = 1;

/// Why a result could not be printed.
static UNPRINTED: OnceLock<String> = OnceLock::new();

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

    /// Print no progress lines
    #[arg(long, global = true)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Write inventory.toml
    Init(init::Init),
    /// Show what `apply` would change
    Plan(plan::Plan),
    /// Converge the hosts, run their suites, and show what changed
    Apply(apply::Apply),
    /// Run suites only
    Validate(validate::Validate),
    /// Show which switch each port is cabled to, and what is miswired
    Fabric(fabric::Fabric),
    /// Run one command on all hosts, and fold equal outputs
    Exec(exec::Exec),
    /// Gather what a vendor asks for into one archive
    Bundle(bundle::Bundle),
    /// Judge a saved nccl-tests or DeepEP log
    Explain(explain::Explain),
    /// List the stored runs
    Runs(runs::Runs),
    /// Compare two runs, two logs or two hosts
    Diff(diff::Diff),
    /// Write a run as one HTML file
    Report(report::Report),
    /// Show what templates see as `facts`
    Facts(facts::Facts),
    /// Print the task graph as DOT
    Graph(graph::Graph),
    /// List the bundled playbooks, or copy one out for editing
    Playbook(playbook::Playbook),
    /// Print the JSON Schema of a kind of file, for an editor
    Schema(schema::Schema),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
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
    /// What the hosts' tasks come to, whatever they would change.
    fn of_hosts(hosts: &[HostReport]) -> Self {
        let of_host = |host: &HostReport| match host.count(Status::Held) {
            _ if host.has_failed() => Self::Failed,
            0 if host.error.is_none()
                && !host.service.as_ref().is_some_and(Service::is_unsettled) =>
            {
                Self::Done
            }
            _ => Self::Incomplete,
        };
        hosts.iter().map(of_host).max().unwrap_or(Self::Done)
    }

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
    /// [default: inventory.toml]
    inventory: Option<PathBuf>,

    /// Only these hosts or groups: node1,node2 or 'gpu[01-08]' or 'gpu*,!gpu3'
    #[arg(long, value_name = "HOSTS")]
    limit: Vec<String>,

    /// Set a variable, over every other source
    #[arg(long = "var", value_name = "KEY=VALUE")]
    vars: Vec<String>,
}

impl Hosts {
    fn path(&self) -> &Path {
        self.inventory.as_deref().unwrap_or("inventory.toml".as_ref())
    }

    fn load(&self) -> Result<Project> {
        self.load_for(&self.selection())
    }

    fn selection(&self) -> Selection {
        Selection { limit: self.limit.clone(), vars: self.vars.clone(), ..Selection::default() }
    }

    fn load_for(&self, selection: &Selection) -> Result<Project> {
        let project = Project::load(self.path(), selection)?;
        for warning in &project.warnings {
            tell(&format!("warning: {}\n", ui::text::printable(warning)));
        }
        Ok(project)
    }
}

/// Which tasks `plan` and `apply` run, and where.
#[derive(Args)]
struct Extent {
    /// Only this machine, with no SSH
    #[arg(long)]
    local: bool,

    /// Only the tasks with these tags, and what they depend on. A task's name and its playbook's are tags too
    #[arg(long, value_delimiter = ',', value_name = "TAGS")]
    tags: Vec<String>,

    /// Leave out the tasks with these tags
    #[arg(long, value_delimiter = ',', value_name = "TAGS")]
    skip_tags: Vec<String>,
}

impl Extent {
    fn within(&self, hosts: &Hosts) -> Selection {
        let trimmed = |tags: &[String]| tags.iter().map(|tag| tag.trim().to_owned()).collect();
        let tags = Tags { only: trimmed(&self.tags), skip: trimmed(&self.skip_tags) };
        let place = if self.local { Place::Local } else { Place::Hosts };
        Selection { tags, place, ..hosts.selection() }
    }
}

/// What every command that reads stored runs takes.
#[derive(Args)]
struct Stored {
    /// The inventory beside which the runs are stored
    #[arg(long, default_value = "inventory.toml", value_name = "FILE")]
    inventory: PathBuf,
}

impl Stored {
    fn store(&self) -> Store {
        Store::beside(&self.inventory)
    }
}

/// For the commands that do nothing without hosts.
fn require_hosts(project: &Project) -> Result<()> {
    match project.hosts.is_empty() {
        true => Err(Error::new("the inventory lists no hosts").hint(
            "a scheduler's nodes can be looked at, with `validate` or `exec`, and not changed",
        )),
        false => Ok(()),
    }
}

/// Also starts the progress lines.
fn connector() -> Result<Connector> {
    Connector::new(Operator::new(ui::progress::start(), prompt::ask_operator))
}

/// A closed pipe is the reader's choice, and must not change the exit status. Any other failure does.
fn write_result(text: &str) {
    let mut stdout = std::io::stdout();
    let written =
        ui::progress::paused(|| stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()));
    if let Err(error) = written
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        UNPRINTED.get_or_init(|| error.to_string());
    }
}

fn print(text: &str) {
    write_result(&fabprov_fleet::secrets::mask(text));
}

/// For a result that is read by people, not by programs.
fn print_prose(text: &str) {
    // Masked first, as a secret that is split over two lines would not be found.
    print(&ui::wrap::fit(&fabprov_fleet::secrets::mask(text), &console::Term::stdout()));
}

/// For what the operator should see although it is no result.
fn tell(text: &str) {
    let text = ui::wrap::fit(&fabprov_fleet::secrets::mask(text), &console::Term::stderr());
    let _ = ui::progress::paused(|| std::io::stderr().write_all(text.as_bytes()));
}

fn print_completions(shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fabprov", &mut script);
    print(&String::from_utf8_lossy(&script));
    Exit::Done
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
    let json =
        fabprov_fleet::secrets::to_masked_json(&document, true).expect("every key is a string");
    write_result(&(json + "\n"));
}

/// A command returns an error only before it has changed any host, so every error is bad input.
fn refuse(error: &Error, json: bool) -> Exit {
    tell(&format!("{} {}", style("error:").for_stderr().red().bold(), ui::text::error(error)));
    if json {
        print_json(std::collections::BTreeMap::from([("error", error)]), Exit::BadInput);
    }
    Exit::BadInput
}

#[tokio::main]
pub async fn main() -> ExitCode {
    if let Some(exit) = fabprov_fleet::transport::serve_as_askpass() {
        return exit;
    }
    let Cli { command, json, quiet } = Cli::parse();
    if quiet {
        ui::progress::silence();
    }
    // Each host costs a socket, and the usual soft limit is 1,024 or less.
    let files = nix::sys::resource::Resource::RLIMIT_NOFILE;
    let _ = nix::sys::resource::getrlimit(files)
        .and_then(|(_, most)| nix::sys::resource::setrlimit(files, most.min(1 << 16), most));
    let result = match command {
        Command::Init(command) => command.run(json),
        Command::Plan(command) => command.run(json).await,
        Command::Apply(command) => command.run(json).await,
        Command::Validate(command) => command.run(json).await,
        Command::Fabric(command) => command.run(json).await,
        Command::Exec(command) => command.run(json).await,
        Command::Bundle(command) => command.run(json).await,
        Command::Explain(command) => command.run(json),
        Command::Runs(command) => command.run(json),
        Command::Diff(command) => command.run(json),
        Command::Report(command) => command.run(json),
        Command::Facts(command) => command.run(json).await,
        Command::Graph(command) => command.run(),
        Command::Playbook(command) => command.run(),
        Command::Schema(command) => Ok(command.run()),
        Command::Completions { shell } => Ok(print_completions(shell)),
    };
    let mut exit = result.unwrap_or_else(|error| refuse(&error, json));
    if let Some(why) = UNPRINTED.get() {
        let label = style("error:").for_stderr().red().bold();
        tell(&format!("{label} cannot write the result to stdout: {why}\n"));
        exit = exit.max(Exit::Failed);
    }
    exit.code().into()
}
