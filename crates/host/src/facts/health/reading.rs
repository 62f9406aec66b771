//! What every reader of a host's health shares.

use std::path::Path;
use std::time::Duration;

/// A value, or the reason why it could not be read.
pub type Reading<T> = Result<T, String>;

/// For the few programs that are asked. Each answers in milliseconds unless something is stuck.
pub(super) const PROGRAM_LIMIT: Duration = Duration::from_secs(15);

/// Where `path`, which is absolute on the host, lies in a tree.
pub(super) fn under(root: &Path, path: impl AsRef<Path>) -> std::path::PathBuf {
    let path = path.as_ref();
    root.join(path.strip_prefix("/").unwrap_or(path))
}
