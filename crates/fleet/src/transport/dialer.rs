//! What every way of reaching a host has to provide.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fabprov_model::error::{Error, Result};
use futures_util::future::BoxFuture;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::process::Child;

const KEPT_STDERR_BYTES: usize = 4096;

pub trait Dialer: Send + Sync {
    /// Runs a command line in a shell on the host, within a deadline of its own. The script has to
    /// print before it reads. `has_answered` is set at the first sign that the host is there.
    fn run<'a>(
        &'a self,
        script: &'a str,
        has_answered: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<Pipes>>;

    /// How long the script's first words may take.
    fn patience(&self) -> Duration {
        Duration::from_secs(60)
    }

    /// Puts a failure to start the agent in its own words. `stderr` is what the script printed there.
    fn explain(&self, _stderr: &str) -> Option<Error> {
        None
    }

    /// Whether the host sees the controller's files, and so needs no copy of the agent.
    fn shares_files(&self) -> bool {
        false
    }
}

/// What has to live for as long as a script's pipes are used.
pub trait Carrier: Send + Sync {
    /// The script's input has been closed. The caller does not wait long.
    fn hang_up(&self) -> BoxFuture<'_, ()>;
}

/// A running script.
pub struct Pipes {
    pub output: Pin<Box<dyn AsyncBufRead + Send>>,
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    pub stderr: Tail,
    /// The key that the dialer verified, as `type base64`.
    pub host_key: Option<String>,
    pub carrier: Option<Box<dyn Carrier>>,
}

impl Pipes {
    pub fn new(
        output: impl AsyncRead + Send + 'static,
        input: impl AsyncWrite + Send + 'static,
    ) -> Self {
        let (output, input) = (Box::pin(BufReader::new(output)), Box::pin(input));
        Self { output, input, stderr: Tail::default(), host_key: None, carrier: None }
    }

    /// Of a program whose three streams are piped.
    pub(crate) fn of_child(child: &mut Child) -> Self {
        let (stdout, stdin) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
        let pipes = Self::new(stdout, stdin);
        if let Some(stderr) = child.stderr.take() {
            tokio::spawn(pipes.stderr.clone().follow(stderr));
        }
        pipes
    }
}

/// The end of a stream. Clones share it.
#[derive(Clone, Default)]
pub struct Tail(Arc<Mutex<Vec<u8>>>);

impl Tail {
    pub fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock();
        kept.extend_from_slice(bytes);
        let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
        kept.drain(..excess);
    }

    pub async fn follow(self, mut stream: impl AsyncRead + Unpin) {
        let mut buffer = [0; 512];
        while let Ok(count @ 1..) = stream.read(&mut buffer).await {
            self.add(&buffer[..count]);
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }
}

/// The leader of a process group, which ends when this is dropped: not every program that carries a
/// connection exits when its input ends.
pub(crate) struct ProcessGroup(pub Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.0.id() {
            let _ = killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL);
        }
    }
}
