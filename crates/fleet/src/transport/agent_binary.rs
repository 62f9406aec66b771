//! The agent's programs on the controller, one for each architecture.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use fabprov_host::system::files::IoContext;
use fabprov_host::system::{files, sha256};
use fabprov_model::error::{Context, Error, Result};
use flate2::Compression;
use flate2::read::GzEncoder;
use tokio::sync::OnceCell;

use super::noted_hash;

const NAME: &str = "fabprov-agent";
const ELF_HEADER_BYTES: u64 = 64;

pub struct AgentBinary {
    /// By the name that `uname -m` gives.
    pub(super) builds: BTreeMap<&'static str, Build>,
    folder: PathBuf,
}

pub struct Build {
    pub path: PathBuf,
    /// Kept open, so that a new release can be installed while a run goes on.
    file: File,
    hash: OnceCell<String>,
    gzipped: OnceCell<Vec<u8>>,
}

impl Build {
    /// With its architecture. `None` for anything but a Linux program.
    fn open(path: &Path) -> std::io::Result<Option<(&'static str, Self)>> {
        let (file, mut header) = (File::open(path)?, Vec::new());
        (&file).take(ELF_HEADER_BYTES).read_to_end(&mut header)?;
        let Some(arch) = architecture(&header) else { return Ok(None) };
        let (hash, gzipped) = Default::default();
        Ok(Some((arch, Self { path: path.into(), file, hash, gzipped })))
    }

    pub async fn hash(&self) -> Result<String> {
        let work_out = || async {
            let path = self.path.clone();
            let notes = std::env::home_dir().map(|home| home.join(".cache/fabprov/hashes"));
            let hashing = tokio::task::spawn_blocking(move || noted_hash::of(&path, notes));
            hashing.await.context("hashing the agent")?
        };
        self.hash.get_or_try_init(work_out).await.cloned()
    }

    /// Made only when a host needs it, and then once for all.
    pub async fn gzipped(&self) -> Result<&[u8]> {
        let compress = || async {
            let file = self.file.try_clone().at("read the agent", &self.path)?;
            let (path, hash) = (self.path.clone(), self.hash().await?);
            tokio::task::spawn_blocking(move || gzip(file, &path, &hash))
                .await
                .context("compressing the agent")?
        };
        self.gzipped.get_or_try_init(compress).await.map(Vec::as_slice)
    }
}

fn gzip(mut file: File, path: &Path, hash: &str) -> Result<Vec<u8>> {
    let (mut program, mut packed) = (Vec::new(), Vec::new());
    file.rewind().and_then(|()| file.read_to_end(&mut program)).at("read the agent", path)?;
    if sha256(&program) != hash {
        return Err(Error::new(format!("{} has changed during this run", path.display()))
            .hint("run the command again"));
    }
    let mut encoder = GzEncoder::new(&program[..], Compression::new(2));
    encoder.read_to_end(&mut packed).context("compressing the agent")?;
    Ok(packed)
}

/// `None` for anything but a Linux program, such as the agent that cargo builds on a Mac.
fn architecture(program: &[u8]) -> Option<&'static str> {
    match program.get(18..20).filter(|_| program.starts_with(b"\x7fELF"))? {
        [0x3e, 0] => Some("x86_64"),
        [0xb7, 0] => Some("aarch64"),
        _ => None,
    }
}

impl AgentBinary {
    /// Those beside this program, and over them the one that `FABPROV_AGENT` names.
    pub fn load() -> Result<Self> {
        let own = std::env::current_exe()
            .and_then(|own| own.canonicalize())
            .context("finding fabprov's own file")?;
        let beside =
            ["-x86_64", "-aarch64", ""].map(|suffix| own.with_file_name(format!("{NAME}{suffix}")));
        let named = std::env::var_os("FABPROV_AGENT").map(PathBuf::from);
        let mut agents = Self { builds: BTreeMap::new(), folder: files::parent_of(&own).into() };
        for path in beside.into_iter().filter(|path| path.exists()).chain(named.clone()) {
            match Build::open(&path).at("read the agent", &path)? {
                Some((arch, build)) => drop(agents.builds.insert(arch, build)),
                None if named.as_ref() == Some(&path) => {
                    return Err(Error::new(format!(
                        "{} is not a Linux program for x86_64 or aarch64",
                        path.display()
                    ))
                    .hint("check FABPROV_AGENT"));
                }
                None => {}
            }
        }
        if agents.builds.is_empty() { Err(agents.lacks("x86_64")) } else { Ok(agents) }
    }

    pub(super) fn for_this_machine(&self) -> Result<&Path> {
        let arch = std::env::consts::ARCH;
        self.builds.get(arch).map(|build| build.path.as_path()).ok_or_else(|| self.lacks(arch))
    }

    pub(super) fn lacks(&self, arch: &str) -> Error {
        Error::new(format!("there is no agent for {arch} in {}", self.folder.display())).hint(format!(
            "on any {arch} Linux machine, run `cargo build --release` in this release's source, and copy target/release/{NAME} there as {NAME}-{arch}; `make dist` can also cross-build it"
        ))
    }
}

#[cfg(test)]
mod tests {
    use flate2::read::GzDecoder;

    use super::*;

    #[tokio::test]
    async fn the_agent_that_was_hashed_is_sent_or_none() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(NAME);
        let program = |last: u8| [b"\x7fELF", &[0; 14][..], &[0x3e, 0, last]].concat();
        let install = async |last| {
            let _ = std::fs::remove_file(&path);
            std::fs::write(&path, program(last)).unwrap();
            let build = Build::open(&path).unwrap().unwrap().1;
            build.hash().await.unwrap();
            build
        };
        let (replaced, overwritten) = (install(1).await, install(2).await);
        std::fs::write(&path, program(3)).unwrap();

        let mut sent = Vec::new();
        GzDecoder::new(replaced.gzipped().await.unwrap()).read_to_end(&mut sent).unwrap();
        assert_eq!(sent, program(1));
        let refusal = overwritten.gzipped().await.unwrap_err();
        assert!(refusal.to_string().contains("has changed during this run"), "{refusal}");
    }
}
