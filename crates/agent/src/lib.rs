//! The program that is pushed to hosts. It answers requests on standard input and output.
#![cfg(target_os = "linux")]

mod answers;
pub mod bench;
mod context;
mod jobs;
mod journal;
mod lock;
mod look_ahead;
mod other_user;
mod receipts;
mod root;
mod server;
mod shared_home;
mod single_file;
mod uploads;
mod workers;

use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitCode;

use context::Caller;
use fabprov_model::error::{Context, Error, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{Mode, umask};
use tokio::net::unix::pipe::{Receiver, Sender};

pub fn main() -> ExitCode {
    // What is installed must not depend on the login's umask.
    umask(Mode::from_bits_truncate(0o022));
    let result = match std::env::args().nth(1).as_deref() {
        Some("serve") => {
            // On the controller's own machine, this puts it out of the reach of the terminal and Ctrl-C.
            let _ = nix::unistd::setsid();
            serve(Caller::Controller)
        }
        Some(root::SERVE) => {
            println!("{}", root::READY);
            serve(Caller::Agent)
        }
        Some(other_user::RUN) => other_user::child_main(),
        Some("bench") => return crate::bench::child_main(),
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

fn serve(caller: Caller) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.context("starting the runtime")?;
    runtime.block_on(async {
        // Not tokio's stdin and stdout, which pass each message through a thread.
        let pipes = unblocked(std::io::stdin())
            .and_then(Receiver::from_owned_fd_unchecked)
            .and_then(|input| {
                Ok((input, Sender::from_owned_fd_unchecked(unblocked(std::io::stdout())?)?))
            });
        let (input, output) =
            pipes.context("the agent's input and output must be pipes or sockets")?;
        server::serve(caller, input, output).await;
        Ok::<_, Error>(())
    })?;
    // A step that hangs is left behind.
    runtime.shutdown_background();
    Ok(())
}

fn unblocked(stream: impl AsFd) -> std::io::Result<OwnedFd> {
    fcntl(&stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    stream.as_fd().try_clone_to_owned()
}
