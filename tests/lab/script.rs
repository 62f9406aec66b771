//! Calls the `lab` script for one lab.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

#[derive(Clone)]
pub struct Script {
    dir: PathBuf,
}

impl Script {
    pub fn new(dir: PathBuf) -> Script {
        Script { dir }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
        command.args(args).env("FABPROV_LAB_DIR", &self.dir).stdin(Stdio::null());
        command
    }

    pub fn output(&self, args: &[&str]) -> Output {
        self.command(args).output().expect("tests/lab/lab should start")
    }

    #[track_caller]
    pub fn stdout(&self, args: &[&str]) -> String {
        stdout_of_success(&args.join(" "), self.output(args))
    }
}

#[track_caller]
pub fn stdout_of_success(what: &str, output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success(),
        "{what}\n{}\n--- stdout\n{stdout}\n--- stderr\n{stderr}",
        output.status
    );
    stdout
}
