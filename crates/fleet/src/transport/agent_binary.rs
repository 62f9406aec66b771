//! The agent's programs on the controller, one for each architecture.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use fabprov_host::system::files::IoContext;
use fabprov_host::system::{files, sha256};
use fabprov_model::error::{Context, Error, Result};
use flate2::Compression;
use flate2::read::GzEncoder;
use tokio::sync::OnceCell;

const NAME: &str = "fabprov-agent";

pub struct AgentBinary {
    /// By the name that `uname -m` gives.
    pub(super) builds: BTreeMap<&'static str, Build>,
    folder: PathBuf,
}

pub struct Build {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub hash: String,
    gzipped: OnceCell<Vec<u8>>,
}

impl Build {
    /// Made only when a host needs it, and then once for all.
    pub async fn gzipped(&self) -> Result<&[u8]> {
        let compress = || async {
            let (program, mut packed) = (Cursor::new(self.bytes.clone()), Vec::new());
            let work = move || {
                GzEncoder::new(program, Compression::new(2))
                    .read_to_end(&mut packed)
                    .map(|_| packed)
            };
            tokio::task::spawn_blocking(work)
                .await
                .context("compressing the agent")?
                .context("compressing the agent")
        };
        self.gzipped.get_or_try_init(compress).await.map(Vec::as_slice)
    }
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
            let bytes = std::fs::read(&path).at("read the agent", &path)?;
            match architecture(&bytes) {
                Some(arch) => drop(agents.builds.insert(
                    arch,
                    Build { hash: sha256(&bytes), path, bytes, gzipped: OnceCell::new() },
                )),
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
