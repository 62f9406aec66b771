//! `command`: a program of the user's, with a guard that says when it has to run.

use std::path::Path;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Outputs, Resource, Role, Situation, Treatment};
use crate::system::files;
use crate::system::files::HostPath;
use crate::system::process::Finished;

const MAX_OUTPUT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    run: Program,
    creates: Option<HostPath>,
    unless: Option<Program>,
    #[serde(default)]
    always: bool,
    #[serde(default)]
    read_only: bool,
    cwd: Option<HostPath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string for a shell, or an array of arguments")]
enum Program {
    Shell(String),
    Arguments(Vec<String>),
}

pub enum State {
    /// A `read_only` command has run.
    Read(Outputs),
    /// Why a guard asks for a run, if one does.
    Guarded(Option<String>),
}

impl Program {
    fn argv(&self) -> Vec<&str> {
        match self {
            Self::Shell(script) => vec!["/bin/sh", "-c", script],
            Self::Arguments(arguments) => arguments.iter().map(String::as_str).collect(),
        }
    }

    fn headline(&self) -> String {
        let text = match self {
            Self::Shell(script) => script.trim().to_owned(),
            Self::Arguments(arguments) => arguments.join(" "),
        };
        text.split_once('\n').map_or(text.clone(), |(first, _)| format!("{first} ..."))
    }

    fn run(&self, folder: Option<&Path>, context: &Context) -> Result<Finished> {
        let argv = self.argv();
        let (program, arguments) = argv.split_first().unwrap_or((&"", &[]));
        let mut command = context.runner.command(program);
        if let Some(folder) = folder {
            command.current_dir(folder);
        }
        context.runner.try_run(command.args(arguments))
    }
}

/// What can't be kept whole is not kept at all, and fails only the tasks that use it.
fn output(name: &str, bytes: Vec<u8>) -> (String, String) {
    let why = match String::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_OUTPUT_BYTES => {
            return (name.into(), text.trim_end_matches(['\n', '\r']).into());
        }
        Err(error) if error.as_bytes().len() <= MAX_OUTPUT_BYTES => {
            "is not UTF-8 text; pipe it through `base64`, or write it to a file".into()
        }
        _ => format!("is over the limit of {} MiB; write it to a file", MAX_OUTPUT_BYTES >> 20),
    };
    (format!("{}{name}", Diff::UNUSABLE_OUTPUT), why)
}

impl Command {
    fn execute(&self, context: &Context) -> Result<Outputs> {
        let folder = self.cwd.as_ref().map(HostPath::resolve);
        let finished = self
            .run
            .run(folder.as_deref(), context)?
            .success(&format!("`{}`", self.run.headline()))?;
        Ok([output("stdout", finished.stdout), output("stderr", finished.stderr)].into())
    }

    /// Either guard is enough to say that the work is done.
    fn unmet_guards(&self, context: &Context) -> Result<Option<String>> {
        let mut reasons = Vec::new();
        if let Some(path) = self.creates.as_ref().map(HostPath::resolve) {
            if files::metadata(&path)?.is_some() {
                return Ok(None);
            }
            reasons.push(format!("{} is missing", path.display()));
        }
        if let Some(unless) = &self.unless {
            if unless
                .run(self.cwd.as_ref().map(HostPath::resolve).as_deref(), context)?
                .status
                .success()
            {
                return Ok(None);
            }
            reasons.push(format!("`{}` fails", unless.headline()));
        }
        Ok(Some(reasons.join(" and ")).filter(|reasons| !reasons.is_empty()))
    }
}

impl Resource for Command {
    type State = State;

    const ROLE: Role = Role::Opaque;
    const ACTS_WITHOUT_DEBT: bool = true;
    const OUTPUTS: &'static [&'static str] = &["stdout", "stderr"];
    const KEYS: &'static [(&'static str, Treatment)] =
        &[("run", Treatment::Shell), ("unless", Treatment::Shell)];

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        let guarded = ["creates", "unless"].into_iter().any(has);
        match (guarded, has("always"), has("read_only")) {
            (false, false, false) if !has("on_change") => Err(Error::new(
                "nothing says when this command has to run",
            )
            .hint("add `creates`, `unless`, `on_change`, `always = true` or `read_only = true`")),
            (true, true, _) | (true, _, true) | (_, true, true) => {
                Err(Error::new("`always` and `read_only` go with no other guard")
                    .hint("keep only one of them"))
            }
            _ => Ok(()),
        }
    }

    fn check(&self) -> Result<()> {
        match self.unless.iter().chain([&self.run]).any(|program| program.headline().is_empty()) {
            true => Err(Error::new("the command is empty")),
            false => Ok(()),
        }
    }

    fn observe(&self, context: &Context) -> Result<State> {
        let situation = &context.situation;
        match self.read_only {
            true if situation.on_change && !situation.is_owed() => Ok(State::Read(Outputs::new())),
            true => self.execute(context).map(State::Read),
            false => self.unmet_guards(context).map(State::Guarded),
        }
    }

    fn diff(&self, state: &State, situation: &Situation) -> Result<Diff> {
        let reason = match state {
            State::Read(outputs) => return Ok(Diff::with_outputs(outputs.clone())),
            State::Guarded(Some(reason)) => reason.clone(),
            State::Guarded(None) if situation.is_owed() => situation.debt(),
            State::Guarded(None) if self.always && !situation.just_applied => "always".into(),
            State::Guarded(None) => return Ok(Diff::default()),
        };
        let mut diff = Diff::default();
        diff.change(format!("run `{}` ({reason})", self.run.headline()));
        diff.if_stuck =
            Some("make `creates` or `unless` describe what the command leaves behind".into());
        Ok(diff)
    }

    fn apply(&self, _: &State, _: &Diff, context: &Context) -> Result<Outputs> {
        self.execute(context)
    }
}
