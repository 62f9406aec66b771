//! A file of the controller's that a step may need. The step carries only its hash; the content
//! follows if the host asks for it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabprov_model::error::Error;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The contents that the host has been sent for a step, by hash.
pub type Received = BTreeMap<String, Arc<Vec<u8>>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    /// Where the controller has it. A host is never told, and never asked.
    #[serde(default, skip_serializing)]
    pub path: PathBuf,
    pub size: u64,
    pub sha256: String,
}

impl Upload {
    /// Reads no more than `limit` bytes, and holds none of them in memory.
    pub fn describe(path: &Path, limit: u64) -> io::Result<Self> {
        let mut file = File::open(path)?.take(limit);
        let (mut hash, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 64 << 10]);
        loop {
            let count = file.read(&mut buffer)?;
            if count == 0 {
                let sha256 = data_encoding::HEXLOWER.encode(&hash.finalize());
                return Ok(Self { path: path.into(), size, sha256 });
            }
            hash.update(&buffer[..count]);
            size += count as u64;
        }
    }

    /// Whether the file at `path` has this content.
    pub(super) fn is_at(&self, path: &Path) -> io::Result<bool> {
        Ok(path.metadata()?.len() == self.size
            && Self::describe(path, self.size + 1)?.sha256 == self.sha256)
    }

    /// The controller answers this error by sending the content, and asking again.
    pub(super) fn wanted(uploads: &[Self]) -> Error {
        let hashes = uploads.iter().map(|upload| upload.sha256.clone()).collect();
        Error::new("the host was not sent the file's content").needing_uploads(hashes)
    }
}
