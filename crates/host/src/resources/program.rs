//! A command of the user's own.

use std::path::Path;

use fabprov_model::error::Result;
use serde::{Deserialize, Serialize};

use crate::system::process::{Finished, Runner};

/// A shell's text may hold secrets. Every account can read a process's arguments, and only its
/// owner can read its environment.
const TEXT_VARIABLE: &str = "FABPROV_SCRIPT";
const RUN_TEXT: &str = r#"eval "unset FABPROV_SCRIPT; $FABPROV_SCRIPT""#;
/// With `-E` it also fires in functions, and in subshells, whose failure need not end the script.
const NAME_THE_LINE: &str =
    r#"trap '((BASH_SUBSHELL)) || echo "line $LINENO of the script failed" >&2' ERR; "#;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string for a shell, or an array of arguments")]
pub enum Program {
    Shell(String),
    Arguments(Vec<String>),
    /// For bash, which stops at the first failure.
    #[serde(skip)]
    Script(String),
}

impl Program {
    pub fn text(&self) -> String {
        match self {
            Self::Shell(text) | Self::Script(text) => text.trim().to_owned(),
            Self::Arguments(arguments) => arguments.join(" "),
        }
    }

    pub fn headline(&self) -> String {
        let text = self.text();
        text.split_once('\n').map_or(text.clone(), |(first, _)| format!("{first} ..."))
    }

    pub fn run(&self, folder: Option<&Path>, runner: &Runner) -> Result<Finished> {
        let mut command = runner.command(match self {
            Self::Shell(_) => "/bin/sh",
            Self::Script(_) => "bash",
            Self::Arguments(arguments) => arguments.first().map_or("", String::as_str),
        });
        match self {
            Self::Shell(text) => command.args(["-c", RUN_TEXT]).env(TEXT_VARIABLE, text),
            Self::Script(text) => command
                .args(["--norc", "-eE", "-o", "pipefail", "-c", RUN_TEXT])
                .env(TEXT_VARIABLE, format!("{NAME_THE_LINE}{text}")),
            Self::Arguments(arguments) => command.args(arguments.iter().skip(1)),
        };
        if let Some(folder) = folder {
            command.current_dir(folder);
        }
        runner.try_run(&mut command)
    }
}
