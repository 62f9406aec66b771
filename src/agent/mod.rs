//! The program that is pushed to hosts. It answers requests on standard input and output.

mod bench;
mod jobs;
mod root;
mod server;
mod store;

use std::process::ExitCode;

use nix::sys::stat::{Mode, umask};

use crate::error::{Context, Error, Result};

pub fn main() -> ExitCode {
    // What is installed must not depend on the login's umask.
    umask(Mode::from_bits_truncate(0o022));
    let result = match std::env::args().nth(1).as_deref() {
        Some("serve") => serve(),
        Some("bench") => return crate::bench::child_main(),
        Some("install") => root::install(),
        _ => Err(Error::new("this program is started by fabprov; run `fabprov --help`")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fabprov-agent: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // Dropping the runtime waits for running steps, so a lost controller cuts none of them short.
    runtime.context("starting the runtime")?.block_on(server::serve())
}
