//! The benchmarks. They measure and never judge.
//!
//! They run in a worker, a child process of the agent, so that a hung GPU can be abandoned. A worker
//! reads one command a line and writes one outcome a line, and it ends when its input does.

mod affinity;
pub mod cuda;
mod explain;
mod fabric;
pub mod gpu;
pub mod libraries;
pub mod nccl;
pub mod rdma;
mod state;
mod system;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fabprov_model::bench::{AnyAnswer, AnyCommand, Failure, Outcome};
use state::opened;
pub use state::{Run, State};

/// A controller that vanishes without closing its connection leaves no end of input.
const IDLE_LIMIT: Duration = Duration::from_secs(15 * 60);

macro_rules! dispatch {
    ($($module:ident::$command:ident -> $answer:ty,)*) => {
        fn run(command: AnyCommand, state: &mut State) -> Outcome<AnyAnswer> {
            match command { $(AnyCommand::$command(it) => it.run(state).map(AnyAnswer::$command),)* }
        }
    };
}

fabprov_model::with_commands!(dispatch);

pub fn child_main() -> ExitCode {
    let Ok(mut outcomes) = system::take_stdout() else { return ExitCode::FAILURE };
    let (sender, commands) = mpsc::channel();
    thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = sender.send(line);
        }
        drop(sender);
        // An idle worker returns from main at once. A busy one may never return.
        thread::sleep(Duration::from_secs(1));
        system::exit_now();
    });
    let mut state = State::default();
    while let Ok(line) = commands.recv_timeout(IDLE_LIMIT) {
        let outcome = serde_json::from_str::<AnyCommand>(&line)
            .map_err(|cause| Failure::failed(format!("cannot read a command: {cause}")))
            .and_then(|command| run(command, &mut state));
        let Ok(line) = serde_json::to_string(&outcome) else { return ExitCode::FAILURE };
        if outcomes.write_all((line + "\n").as_bytes()).is_err() {
            break;
        }
    }
    // The kernel frees it all, and unlike NCCL it never waits for a peer.
    std::mem::forget(state);
    ExitCode::SUCCESS
}
