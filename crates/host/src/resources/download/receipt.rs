//! What a download put on the host, so that drift shows without the network. Losing a receipt
//! only costs a download.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::Result;
use serde::{Deserialize, Serialize};

use crate::system::{files, sha256, state_dir};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    format: u32,
    /// The checksum that the task gave, or else a hash of its URL.
    pub source: String,
    files: BTreeMap<PathBuf, Stamp>,
}

/// A file's size, and the seconds and nanoseconds of its last write.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp(u64, i64, i64);

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().or_else(|_| path.symlink_metadata()).ok()?;
        // What a link to a folder leads to is not the archive's.
        let is_file = file.is_file();
        Some(if is_file {
            Self(file.len(), file.mtime(), file.mtime_nsec())
        } else {
            Self(0, 0, 0)
        })
    }
}

fn place(destination: &Path) -> PathBuf {
    let name = sha256(destination.as_os_str().as_encoded_bytes());
    state_dir().join("downloads").join(name).with_extension("json")
}

impl Receipt {
    pub fn of(destination: &Path) -> Option<Self> {
        files::read_json::<Self>(&place(destination)).filter(|receipt| receipt.format == FORMAT)
    }

    pub fn write(destination: &Path, source: String, placed: Vec<PathBuf>) -> Result<()> {
        // JSON can't hold a name that is not UTF-8, so such a file goes unwatched.
        let named = placed.into_iter().filter(|path| path.to_str().is_some());
        let files = named.filter_map(|path| Stamp::of(&path).map(|stamp| (path, stamp))).collect();
        files::write_json(&place(destination), &Self { format: FORMAT, source, files })
    }

    /// The first file that is no longer as it was, in words.
    pub fn drift(&self) -> Option<String> {
        self.files.iter().find_map(|(path, stamp)| match Stamp::of(path) {
            None => Some(format!("{} is missing", path.display())),
            Some(now) if now != *stamp => Some(format!("{} was changed", path.display())),
            Some(_) => None,
        })
    }

    pub fn untouched_files(&self) -> impl Iterator<Item = &PathBuf> {
        let is_untouched = |path: &Path, stamp: &Stamp| Stamp::of(path).as_ref() == Some(stamp);
        self.files
            .iter()
            .filter(move |(path, stamp)| is_untouched(path, stamp))
            .map(|(path, _)| path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_of_format_1_opens() {
        let stored = r#"{"format":1,"source":"ab","files":{"/nonexistent/tool":[3,1700000000,0]}}"#;
        let receipt: Receipt = serde_json::from_str(stored).unwrap();
        assert_eq!(receipt.format, FORMAT);
        assert_eq!(receipt.drift().as_deref(), Some("/nonexistent/tool is missing"));
    }
}
