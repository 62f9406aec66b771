//! Ctrl-C. The first asks running work to wind up; the second leaves at once.

use std::sync::LazyLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// What a shell reports for a program that Ctrl-C ended.
const EXIT_CODE: i32 = 130;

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
            eprintln!("\nStopping once the running steps end. Press Ctrl-C again to leave now.");
            REQUESTED.cancel();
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
