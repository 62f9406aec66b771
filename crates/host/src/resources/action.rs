//! The plain changes that most kinds are made of.

use std::fs;
use std::path::PathBuf;

use fabprov_model::error::Result;

use crate::system::files;
use crate::system::files::{Attributes, IoContext};
use crate::system::process::Runner;

#[derive(Clone, Debug)]
pub enum Action {
    Write {
        path: PathBuf,
        content: Vec<u8>,
        attributes: Attributes,
    },
    SetAttributes(PathBuf, Attributes),
    RemoveFile(PathBuf),
    CreateFolder(PathBuf, Attributes),
    RemoveFolder(PathBuf),
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// A file under /proc/sys, which can only be written in place.
    SetKernelValue(PathBuf, String),
    Run(&'static str, Vec<String>),
}

impl Action {
    pub fn run(program: &'static str, arguments: &[&str]) -> Self {
        Self::Run(program, arguments.iter().map(|&argument| argument.into()).collect())
    }

    pub fn perform(&self, runner: &Runner) -> Result<()> {
        match self {
            Self::Write { path, content, attributes } => files::replace(path, content, attributes),
            Self::SetAttributes(path, attributes) => attributes.set(path),
            Self::RemoveFile(path) => files::remove(path),
            Self::CreateFolder(path, attributes) => files::create_folder(path, attributes),
            Self::RemoveFolder(path) => fs::remove_dir_all(path).at("remove", path),
            Self::Link { path, target } => files::link(path, target),
            Self::SetKernelValue(path, value) => {
                fs::write(path, format!("{value}\n")).at("write", path)
            }
            Self::Run(program, arguments) => {
                runner.run(runner.tool(program).args(arguments)).map(drop)
            }
        }
    }
}
