//! Reads one-value files. What is absent or malformed is `None`.

use std::path::Path;
use std::str::FromStr;

use crate::system::files;
pub use crate::system::read_value as text;

pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

pub fn hex(path: impl AsRef<Path>) -> Option<u32> {
    u32::from_str_radix(text(path)?.trim_start_matches("0x"), 16).ok()
}

/// The entries of a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    files::list(folder).iter().map(|path| files::name_of(path)).collect()
}
