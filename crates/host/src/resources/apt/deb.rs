//! The `deb` key: one package from a file on the host or from a URL.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Context as _, Error, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::Request;
use crate::resources::Context;
use crate::system::fetch::{Checksum, Url};
use crate::system::files::{HostPath, IoContext};
use crate::system::{fetch, files, read_value, sha256};

/// A download stays here until it is installed. Its `name=version` stays for good, so that a
/// drift check needs no network.
const CACHE: &str = "/var/cache/fabprov/debs";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected an http or https URL, or a path that begins with / or ~/")]
pub enum Deb {
    Url(Url),
    Path(HostPath),
}

pub struct DebFile {
    source: Deb,
    checksum: Option<Checksum>,
    /// Where a plan downloads to, as it must not fill the cache.
    scratch: OnceCell<TempDir>,
}

impl DebFile {
    pub fn new(source: Deb, checksum: Option<Checksum>) -> Self {
        Self { source, checksum, scratch: OnceCell::new() }
    }

    /// `None` for a file that is on the host already.
    fn cached(&self, extension: &str) -> Option<PathBuf> {
        let Deb::Url(url) = &self.source else { return None };
        let checksum = self.checksum.as_ref().map(Checksum::to_string).unwrap_or_default();
        let name = sha256(format!("{}\n{checksum}", url.as_str()));
        Some(Path::new(CACHE).join(name).with_extension(extension))
    }

    /// The package in the file, as `name=version`.
    pub fn package(&self, context: &Context) -> Result<Request> {
        let note = self.cached("name");
        let known = note.as_ref().and_then(read_value);
        if let Some(package) = known.and_then(|text| Request::try_from(text).ok()) {
            return Ok(package);
        }
        let mut show = context.runner.tool("dpkg-deb");
        show.args(["--show", "--showformat=${Package}=${Version}"]).arg(self.path(context)?);
        let shown = context.runner.run(&mut show);
        if shown.is_err() && context.situation.applying {
            self.discard_download()?;
        }
        let text = shown.map_err(|error| error.hint("check that `deb` names a Debian package"))?;
        if let Some(note) = note.filter(|_| context.situation.applying) {
            fs::write(&note, &text).at("write", &note)?;
        }
        Request::try_from(text).map_err(Error::new)
    }

    /// Downloads it if need be.
    pub fn path(&self, context: &Context) -> Result<PathBuf> {
        let url = match &self.source {
            Deb::Url(url) => url,
            Deb::Path(path) => return self.checked(path.resolve()),
        };
        let path = match self.cached("deb") {
            Some(cached) if context.situation.applying || cached.exists() => cached,
            _ => self.scratch()?.join("package.deb"),
        };
        if !path.exists() {
            files::create_parents(&path)?;
            let folder = files::parent_of(&path);
            let file = fetch::to_file(url, self.checksum.as_ref(), folder, &context.runner)?;
            file.persist(&path).map_err(std::io::Error::from).at("write", &path)?;
            // The URL may give another version now.
            if let Some(note) = self.cached("name").filter(|_| context.situation.applying) {
                files::remove(&note)?;
            }
        }
        Ok(path)
    }

    fn checked(&self, path: PathBuf) -> Result<PathBuf> {
        fs::metadata(&path).at("read", &path).map_err(|error| {
            error.hint("the path is on the host: put the file there in an earlier task")
        })?;
        if let Some(checksum) = &self.checksum {
            checksum.verify(&Checksum::of_file(&path)?, path.display())?;
        }
        Ok(path)
    }

    fn scratch(&self) -> Result<&Path> {
        if let Some(folder) = self.scratch.get() {
            return Ok(folder.path());
        }
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        Ok(self.scratch.get_or_init(|| folder).path())
    }

    pub fn discard_download(&self) -> Result<()> {
        self.cached("deb").map_or(Ok(()), |path| files::remove(&path))
    }
}
