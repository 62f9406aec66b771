//! What is mounted now, and how paths are spelt there and in fstab.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::Result;

use super::files::IoContext;

#[derive(Clone, Debug, PartialEq)]
pub struct Mounted {
    pub path: PathBuf,
    /// As `major:minor`.
    pub device: String,
    pub kind: String,
    pub source: String,
    /// The mount's own, and then its file system's.
    pub options: Vec<String>,
}

/// In the order of mounting, so the last at a path is the one that shows.
pub fn mounted() -> Result<Vec<Mounted>> {
    let path = Path::new("/proc/self/mountinfo");
    let table = std::fs::read(path).at("read", path)?;
    Ok(table.split(|byte| *byte == b'\n').filter_map(parse_line).collect())
}

fn parse_line(line: &[u8]) -> Option<Mounted> {
    let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
    let text = |index: usize| Some(unescape(fields.get(index)?).to_string_lossy().into_owned());
    let separator = fields.iter().skip(6).position(|field| *field == b"-")? + 6;
    let options = format!("{},{}", text(5)?, text(separator + 3)?);
    Some(Mounted {
        path: unescape(fields.get(4)?).into(),
        device: text(2)?,
        kind: text(separator + 1)?,
        source: text(separator + 2)?,
        options: options.split(',').map(String::from).collect(),
    })
}

/// A space and the like are written as `\040`.
pub fn unescape(mut field: &[u8]) -> OsString {
    let mut bytes = Vec::new();
    loop {
        field = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                bytes.push((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes),
        };
    }
}

pub fn escape(text: &str) -> String {
    text.replace('\\', r"\134").replace(' ', r"\040").replace('\t', r"\011")
}
