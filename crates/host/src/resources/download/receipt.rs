//! What downloads put at one path, so that drift shows without the network. Losing a receipt only
//! costs a download.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::Result;
use serde::{Deserialize, Serialize};

use crate::system::{files, sha256, state_dir};

const FORMAT: u32 = 2;

/// Each file of a download, and whether it was written, as opposed to being right already.
pub type Placed = BTreeMap<PathBuf, bool>;

/// By task, as several archives may be unpacked into one folder.
#[derive(Default)]
pub struct Receipts(BTreeMap<String, Receipt>);

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    /// The checksum that the task gave, or else a hash of its URL.
    pub source: String,
    files: BTreeMap<PathBuf, Stamp>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(default)]
    tasks: BTreeMap<String, Receipt>,
    /// Format 1 had one receipt, and no task's name.
    #[serde(flatten, skip_serializing)]
    only: Option<Receipt>,
}

/// A file's size, the seconds and nanoseconds of its last write, and whether it can be run.
#[derive(Serialize, Deserialize)]
struct Stamp(u64, i64, i64, #[serde(default)] bool);

impl Stamp {
    /// No file has it. Two archives may give a file the same size and time.
    const OVERWRITTEN: Self = Self(u64::MAX, 0, 0, false);

    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().or_else(|_| path.symlink_metadata()).ok()?;
        // What a link to a folder leads to is not the archive's.
        Some(match file.is_file() {
            true => Self(file.len(), file.mtime(), file.mtime_nsec(), file.mode() & 0o100 != 0),
            false => Self(0, 0, 0, false),
        })
    }

    /// Other changes of mode are left alone, as a later task may have made them.
    fn drift(&self, path: &Path) -> Option<&'static str> {
        match Self::of(path) {
            None => Some("is missing"),
            Some(_) if self.0 == Self::OVERWRITTEN.0 => Some("was overwritten by another download"),
            Some(now) if (now.0, now.1, now.2) != (self.0, self.1, self.2) => Some("was changed"),
            Some(now) => (self.3 && !now.3).then_some("is no longer executable"),
        }
    }
}

fn place(destination: &Path) -> PathBuf {
    let name = sha256(destination.as_os_str().as_encoded_bytes());
    state_dir().join("downloads").join(name).with_extension("json")
}

impl From<Stored> for Receipts {
    fn from(Stored { format, mut tasks, only }: Stored) -> Self {
        tasks.extend(only.map(|receipt| (String::new(), receipt)));
        if format > FORMAT { Self::default() } else { Self(tasks) }
    }
}

impl Receipts {
    pub fn at(destination: &Path) -> Self {
        files::read_json::<Stored>(&place(destination)).map(Self::from).unwrap_or_default()
    }

    /// A task that was renamed is known by its source, and format 1 had no name.
    fn name_for(&self, task: &str, source: &str) -> Option<&String> {
        let with_name = |name| self.0.keys().find(|own| *own == name);
        let with_source = || self.0.keys().find(|name| self.0[*name].source == source);
        with_name(task).or_else(with_source).or_else(|| with_name(""))
    }

    pub fn take(&mut self, task: &str, source: &str) -> Option<Receipt> {
        self.0.remove(&self.name_for(task, source)?.clone())
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.values().any(|receipt| receipt.files.contains_key(path))
    }

    /// Without `watches_execute`, the task sets the mode itself.
    pub fn add(&mut self, task: &str, source: String, placed: Placed, watches_execute: bool) {
        for (path, stamp) in self.0.values_mut().flat_map(|other| &mut other.files) {
            if placed.get(path) == Some(&true) {
                *stamp = Stamp::OVERWRITTEN;
            }
        }
        let stamped = |path: PathBuf| {
            let mut stamp = Stamp::of(&path)?;
            stamp.3 &= watches_execute;
            Some((path, stamp))
        };
        // JSON can't hold a name that is not UTF-8, so such a file goes unwatched.
        let named = placed.into_keys().filter(|path| path.to_str().is_some());
        self.0.insert(task.into(), Receipt { source, files: named.filter_map(stamped).collect() });
    }

    pub fn write(self, destination: &Path) -> Result<()> {
        let stored = Stored { format: FORMAT, tasks: self.0, only: None };
        files::write_json(&place(destination), &stored)
    }
}

impl Receipt {
    /// The first file that is no longer as it was, in words.
    pub fn drift(&self) -> Option<String> {
        let describe = |(path, stamp): (&PathBuf, &Stamp)| {
            Some(format!("{} {}", path.display(), stamp.drift(path)?))
        };
        self.files.iter().find_map(describe)
    }

    pub fn untouched_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|(path, stamp)| stamp.drift(path).is_none()).map(|(path, _)| path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipts_of_each_format_open() {
        for stored in [
            r#"{"format":1,"source":"ab","files":{"/nonexistent/tool":[3,1700000000,0]}}"#,
            r#"{"format":2,"tasks":{"tool":{"source":"ab","files":{"/nonexistent/tool":[3,1700000000,0,true]}}}}"#,
        ] {
            let mut receipts = Receipts::from(serde_json::from_str::<Stored>(stored).unwrap());
            let drift = receipts.take("tool", "newer").unwrap().drift();
            assert_eq!(drift.as_deref(), Some("/nonexistent/tool is missing"));
        }
    }
}
