//! The files beside a playbook that its tasks send to hosts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fabprov_host::resources::Upload;
use fabprov_host::system::files::IoContext;
use fabprov_host::system::sha256;
use fabprov_model::error::{Error, Result};
use parking_lot::Mutex;

use super::document::{Entry, Node, Value};

const MAX_UPLOAD_BYTES: u64 = 32 << 20;
/// A host may hold a lock, and so an open file, for each.
const MAX_FOLDER_MEMBERS: usize = 500;
const MAX_INLINE_BYTES: u64 = 1 << 20;
const RELATIVE: &str = "the path is relative to the playbook";

/// Each source is read once, however many hosts get it.
#[derive(Default)]
pub struct Uploads(Mutex<BTreeMap<PathBuf, Node>>);

fn table(at: &Node, fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let entry = |(key, value): (&str, Value)| Entry {
        key: key.into(),
        key_span: at.span.clone(),
        node: at.with(value),
    };
    Value::Table(fields.into_iter().map(entry).collect())
}

/// Describes one source, within the limits.
struct Reader<'a> {
    at: &'a Node,
    root: &'a Path,
    bytes: u64,
    members: Vec<Node>,
}

impl Reader<'_> {
    fn over_limit(&self, limit: String) -> Error {
        Error::new(format!("{} is over the limit of {limit}", self.root.display()))
            .hint("let hosts `download` what is large")
    }

    fn file(&mut self, path: &Path) -> Result<Value> {
        let Upload { size, sha256, .. } =
            Upload::describe(path, MAX_UPLOAD_BYTES + 1).at("read", path)?;
        self.bytes += size;
        if self.bytes > MAX_UPLOAD_BYTES {
            return Err(self.over_limit(format!("{} MiB", MAX_UPLOAD_BYTES >> 20)));
        }
        let size = Value::Integer(size.cast_signed(), size.to_string());
        let path = Value::Text(path.display().to_string());
        Ok(table(self.at, [("path", path), ("size", size), ("sha256", Value::Text(sha256))]))
    }

    /// Follows links. One that leads back up runs into the limit.
    fn add_members(&mut self, inside: &Path) -> Result<()> {
        let folder = self.root.join(inside);
        let names = fs::read_dir(&folder).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>()
        });
        let mut names = names.at("read", &folder)?;
        names.sort();
        for name in names {
            if self.members.len() == MAX_FOLDER_MEMBERS {
                return Err(self.over_limit(format!("{MAX_FOLDER_MEMBERS} files and folders")));
            }
            let (name, path) = (inside.join(&name), folder.join(&name));
            let found = path.metadata().at("read", &path)?;
            let Some(text) = name.to_str().filter(|_| found.is_dir() || found.is_file()) else {
                return Err(Error::new(format!("{} can't be copied", path.display()))
                    .hint("a source holds only files and folders, with names in UTF-8"));
            };
            let executable = Value::Bool(found.permissions().mode() & 0o100 != 0);
            let mut fields = vec![("name", Value::Text(text.into())), ("executable", executable)];
            if found.is_file() {
                fields.push(("content", self.file(&path)?));
            }
            self.members.push(self.at.with(table(self.at, fields)));
            if found.is_dir() {
                self.add_members(&name)?;
            }
        }
        Ok(())
    }
}

impl Uploads {
    /// A table with either `file` or `folder`.
    pub fn describe(&self, at: &Node, name: &str) -> Result<Node> {
        // An empty variable must not send all that is beside the playbook.
        if name.trim_matches('/').is_empty() {
            return Err(Error::new("`source` is empty").hint("check the variables in it"));
        }
        let root = at.span.source.folder.join(name);
        let mut known = self.0.lock();
        if let Some(described) = known.get(&root) {
            return Ok(described.clone());
        }
        let found = root.metadata().at("read", &root);
        let found = found.map_err(|error| Error::new(error).hint(RELATIVE))?;
        let mut reader = Reader { at, root: &root, bytes: 0, members: Vec::new() };
        let described = if found.is_dir() {
            reader.add_members(Path::new(""))?;
            ("folder", Value::List(reader.members))
        } else {
            ("file", reader.file(&root)?)
        };
        Ok(known.entry(root).or_insert(at.with(table(at, [described]))).clone())
    }
}

pub fn url_or_file(node: Node) -> Result<Node> {
    let name = match &node.value {
        Value::Text(name) => name,
        Value::Unknown => return Ok(node),
        _ => return Err(node.span.error("expected a URL, or the name of a file")),
    };
    let only = |key, text| node.with(table(&node, [(key, Value::Text(text))]));
    if name.contains("://") {
        return Ok(only("url", name.clone()));
    }
    let (path, mut bytes) = (node.span.source.folder.join(name), Vec::new());
    File::open(&path)
        .and_then(|file| file.take(MAX_INLINE_BYTES + 1).read_to_end(&mut bytes))
        .at("read", &path)
        .map_err(|error| node.span.error(error).hint(RELATIVE))?;
    if bytes.len() as u64 > MAX_INLINE_BYTES {
        return Err(node.span.error(format!("{} is over the limit of 1 MiB", path.display())));
    }
    Ok(only("base64", data_encoding::BASE64.encode(&bytes)))
}

/// Of each file in what [`Uploads::describe`] or [`url_or_file`] gave.
pub fn add_content_hashes(node: &Node, hashes: &mut Vec<String>) {
    match &node.value {
        Value::List(members) => members.iter().for_each(|it| add_content_hashes(it, hashes)),
        Value::Table(entries) => {
            for Entry { key, node, .. } in entries {
                match (key.as_str(), &node.value) {
                    ("sha256" | "base64", Value::Text(content)) => hashes.push(sha256(content)),
                    _ => add_content_hashes(node, hashes),
                }
            }
        }
        _ => {}
    }
}
