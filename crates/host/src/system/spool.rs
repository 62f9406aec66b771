//! What a program printed, kept on disk once it is more than a little.

use std::fmt;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use fabprov_model::error::{Context, Result};
use parking_lot::Mutex;
use tempfile::SpooledTempFile;

const IN_MEMORY_BYTES: usize = 64 << 10;

/// Clones share the text. Its file has no name, and goes with the last of them.
#[derive(Clone)]
pub struct Spool(Arc<Mutex<SpooledTempFile>>);

impl Default for Spool {
    fn default() -> Self {
        // /tmp is often memory.
        let folder = std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
        Self(Arc::new(Mutex::new(tempfile::spooled_tempfile_in(IN_MEMORY_BYTES, folder))))
    }
}

impl Spool {
    pub fn append(&self, text: &str) -> Result<()> {
        let mut file = self.0.lock();
        let written = file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(text.as_bytes()));
        written
            .context("cannot keep a program's output")
            .map_err(|error| error.hint("free some space in /var/tmp, or set TMPDIR"))
    }

    pub fn read(&self) -> Result<String> {
        let (mut file, mut bytes) = (self.0.lock(), Vec::new());
        let read = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
        read.context("cannot read a program's output back")?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// What does not fit on the disk stays in memory.
impl From<String> for Spool {
    fn from(text: String) -> Self {
        let spool = Self::default();
        if spool.append(&text).is_err() {
            let mut in_memory = tempfile::spooled_tempfile(usize::MAX);
            let _ = in_memory.write_all(text.as_bytes());
            *spool.0.lock() = in_memory;
        }
        spool
    }
}

impl PartialEq for Spool {
    fn eq(&self, other: &Self) -> bool {
        self.read() == other.read()
    }
}

impl fmt::Debug for Spool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_output_moves_to_disk_and_reads_back_whole() {
        let (spool, long) = (Spool::from("first\n".to_owned()), "x".repeat(IN_MEMORY_BYTES));
        assert!(!spool.0.lock().is_rolled());
        assert_eq!(spool.read().unwrap(), "first\n");
        spool.append(&long).unwrap();
        assert!(spool.0.lock().is_rolled());
        assert_eq!(spool.read().unwrap(), format!("first\n{long}"));
    }
}
