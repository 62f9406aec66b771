//! Ctrl-C. The first asks running work to wind up; the second leaves at once.

use std::io::Write;
use std::sync::LazyLock;

use fabprov_model::error::{Error, ErrorKind, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What a shell reports for a program that Ctrl-C ended.
const EXIT_CODE: i32 = 130;
const NOTICE: &str = "\nStopping once the running steps end. Press Ctrl-C again to leave now.\n";

static REQUESTED: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// Until this is called, a signal ends the program as usual.
pub fn listen() {
    let signals = signal(SignalKind::interrupt()).ok().zip(signal(SignalKind::terminate()).ok());
    let Some((mut interrupt, mut terminate)) = signals else { return };
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if is_requested() {
                std::process::exit(EXIT_CODE);
            }
            REQUESTED.cancel();
            // The same Ctrl-C may have ended the reader of stderr, or that may have stopped reading.
            std::thread::spawn(|| std::io::stderr().write_all(NOTICE.as_bytes()));
        }
    });
}

pub fn is_requested() -> bool {
    REQUESTED.is_cancelled()
}

/// `None` if Ctrl-C came first, which drops `work`.
pub async fn unless_requested<T>(work: impl Future<Output = T>) -> Option<T> {
    REQUESTED.run_until_cancelled(work).await
}

/// Like [`unless_requested`], with Ctrl-C as an error of its own kind.
pub async fn or_error<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    unless_requested(work).await.unwrap_or_else(|| Err(error()))
}

pub fn error() -> Error {
    Error::new("interrupted").of_kind(ErrorKind::Interrupted)
}

/// Has the effect of the first Ctrl-C.
pub fn request() {
    REQUESTED.cancel();
}
