//! The hash of an agent, noted for as long as its file stays the same. No login can begin without it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use fabprov_host::resources::Upload;
use fabprov_host::system::files::{self, Attributes, IoContext};
use fabprov_host::system::{read_value, sha256};
use fabprov_model::error::Result;

/// A file that is newer may be written again within the same tick of its clock.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// A note that is missing, or can't be written, only costs time.
pub fn of(path: &Path, notes: Option<PathBuf>) -> Result<String> {
    let file = path.metadata().at("read the agent", path)?;
    let version = format!("{} {} {}.{} ", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let note = notes.map(|folder| folder.join(sha256(path.as_os_str().as_encoded_bytes())));
    let noted = note.as_ref().and_then(read_value).unwrap_or_default();
    // It goes into a shell script.
    let is_hash = |text: &&str| text.len() == 64 && text.bytes().all(|it| it.is_ascii_hexdigit());
    if let Some(hash) = noted.strip_prefix(&version).filter(is_hash) {
        return Ok(hash.into());
    }
    let age = UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = age.saturating_sub(Duration::from_secs(file.ctime().unsigned_abs()));
    let hash = Upload::describe(path, u64::MAX).at("read the agent", path)?.sha256;
    if let Some(note) = note.filter(|_| age > SETTLED_AFTER) {
        let _ = files::replace(&note, (version + &hash).as_bytes(), &Attributes::PRIVATE_FILE);
    }
    Ok(hash)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_counts_only_while_the_file_is_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let (path, notes) = (folder.path().join("agent"), folder.path().join("notes"));
        let hash = || of(&path, Some(notes.clone())).unwrap();
        std::fs::write(&path, "one").unwrap();
        assert_eq!(hash(), sha256("one"));
        assert!(!notes.exists());
        std::thread::sleep(SETTLED_AFTER);
        assert_eq!(hash(), sha256("one"));

        let note = &files::list(&notes)[0];
        let noted = std::fs::read_to_string(note).unwrap();
        for (forged, expected) in [(sha256("x"), sha256("x")), ("; true".into(), sha256("one"))] {
            std::fs::write(note, noted.replace(&sha256("one"), &forged)).unwrap();
            assert_eq!(hash(), expected);
        }
        std::fs::write(&path, "two").unwrap();
        assert_eq!(hash(), sha256("two"));
    }
}
