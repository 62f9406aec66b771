//! `command`: a program of the user's, with a guard that says when it has to run.

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::program::Program;
use super::{Context, Diff, Outputs, Resource, Role, Situation, Treatment};
use crate::system::files;
use crate::system::files::HostPath;
use crate::system::text::append;

const MAX_OUTPUT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Command {
    run: Option<Program>,
    script: Option<String>,
    creates: Option<HostPath>,
    unless: Option<Program>,
    #[serde(default)]
    always: bool,
    #[serde(default)]
    read_only: bool,
    cwd: Option<HostPath>,
}

pub enum State {
    /// A `read_only` command has run.
    Read(Outputs),
    /// Why a guard asks for a run, if one does.
    Guarded(Option<String>),
}

/// What a message calls it.
fn name_of(program: &Program, situation: &Situation) -> String {
    match program {
        Program::Script(_) => "the script".into(),
        _ if situation.is_sensitive => "the command".into(),
        _ => format!("`{}`", program.headline()),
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
    fn program(&self) -> Program {
        self.run.clone().unwrap_or_else(|| Program::Script(self.script.clone().unwrap_or_default()))
    }

    fn execute(&self, context: &Context) -> Result<Outputs> {
        let (program, folder) = (self.program(), self.cwd.as_ref().map(HostPath::resolve));
        let finished = program
            .run(folder.as_deref(), &context.runner)?
            .success(&name_of(&program, &context.situation))?;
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
                .run(self.cwd.as_ref().map(HostPath::resolve).as_deref(), &context.runner)?
                .status
                .success()
            {
                return Ok(None);
            }
            reasons.push(format!("needed, as {} is not true", name_of(unless, &context.situation)));
        }
        Ok(Some(reasons.join(" and ")).filter(|reasons| !reasons.is_empty()))
    }
}

impl Resource for Command {
    type State = State;

    const ROLE: Role = Role::Opaque;
    const CHECK_KEY: Option<&'static str> = Some("read_only");
    const ALWAYS_KEY: Option<&'static str> = Some("always");
    const ACTS_WITHOUT_DEBT: bool = true;
    const OUTPUTS: &'static [&'static str] = &["stdout", "stderr"];
    const KEYS: &'static [(&'static str, Treatment)] =
        &[("run", Treatment::Shell), ("script", Treatment::Shell), ("unless", Treatment::Shell)];

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        if has("run") == has("script") {
            return Err(Error::new("a command has either `run` or `script`").hint(
                "`run` is one command; `script` is several, and stops at the first failure",
            ));
        }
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
        let program = self.program();
        if self.unless.iter().chain([&program]).any(|program| program.headline().is_empty()) {
            return Err(Error::new("the command is empty"));
        }
        let interpreter = self.script.as_ref().and_then(|text| text.trim().strip_prefix("#!"));
        let is_shell = |word: &str| ["sh", "bash"].contains(&word);
        if let Some(line) = interpreter.and_then(|text| text.lines().next())
            && !line.split(['/', ' ']).any(is_shell)
        {
            return Err(Error::new(format!("a `script` is run by bash, not by {line}"))
                .hint("write it with a `file` task, and start it with `run`"));
        }
        Ok(())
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
        let program = self.program();
        let summary = format!("run {} ({reason})", name_of(&program, situation));
        let text = program.text();
        if self.script.is_some() || text.contains('\n') {
            diff.change_text(summary, b"", append("", &text).as_bytes());
        } else {
            diff.change(summary);
        }
        diff.if_stuck =
            Some("make `creates` or `unless` describe what the command leaves behind".into());
        Ok(diff)
    }

    fn apply(&self, _: &State, _: &Diff, context: &Context) -> Result<Outputs> {
        self.execute(context)
    }
}
