//! A Python interpreter, and what its installed metadata says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Context, Result};
use serde::Deserialize;

use super::process::Runner;
use super::{files, read_value};

const PROBE: &str = "import json,site,sys,sysconfig as c;print();print(json.dumps(dict(\
    executable=sys.executable,version='%d.%d'%sys.version_info[:2],path=sys.path,\
    stdlib=c.get_path('stdlib'),site=c.get_path('platlib'),user_site=site.getusersitepackages(),\
    in_venv=sys.prefix!=sys.base_prefix)))";

#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: String,
    pub path: Vec<PathBuf>,
    stdlib: PathBuf,
    pub site: PathBuf,
    pub user_site: PathBuf,
    pub in_venv: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Distribution {
    pub version: String,
    /// Where it was installed from, if not from an index.
    pub url: Option<String>,
    /// The source folder of an editable install.
    pub editable: Option<PathBuf>,
    /// For torch, the CUDA release that it was built for.
    pub cuda: Option<String>,
}

/// By normalised name.
pub type Distributions = BTreeMap<String, Distribution>;

/// Where packages go when the system's Python refuses them and the task names no venv.
pub fn default_venv() -> PathBuf {
    match nix::unistd::Uid::effective().is_root() {
        true => "/opt/fabprov/venv".into(),
        false => super::home().join(".local/share/fabprov/venv"),
    }
}

pub fn normalise(name: &str) -> String {
    let parts = name.split(['-', '_', '.']).filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}

impl Interpreter {
    pub fn probe(program: &Path, runner: &Runner) -> Result<Self> {
        let printed =
            runner.muted().run(runner.tool(program).args(["-B", "-c", PROBE]).current_dir("/"))?;
        serde_json::from_str(printed.lines().last().unwrap_or_default())
            .with_context(|| format!("{} did not answer as Python 3 does", program.display()))
    }

    /// The system owns its packages (PEP 668).
    pub fn is_externally_managed(&self) -> bool {
        !self.in_venv && self.stdlib.join("EXTERNALLY-MANAGED").exists()
    }

    /// Of two with one name, the one that `import` finds.
    pub fn distributions(&self) -> Distributions {
        let folders = self.path.iter().rev().filter(|folder| folder.is_absolute());
        folders.flat_map(files::list).filter_map(|entry| read_distribution(&entry)).collect()
    }
}

/// What is in the usual folders of the Python on `PATH`, then of the user, then of `venvs`. It starts
/// no interpreter, which would cost more than all the rest of a drift check.
pub fn distributions_without_asking(venvs: impl Iterator<Item = PathBuf>) -> Distributions {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).find(|folder| folder.join("python3").exists());
    let prefixes = [
        Some("/usr".into()),
        Some("/usr/local".into()),
        on_path.map(|bin| files::parent_of(&bin).into()),
    ];
    let mut prefixes: Vec<PathBuf> = prefixes.into_iter().flatten().collect();
    prefixes.pop_if(|last| last == Path::new("/usr"));
    prefixes.extend(std::iter::once(super::home().join(".local")).chain(venvs));
    let versions = prefixes.iter().flat_map(|prefix| files::list(prefix.join("lib")));
    let versions = versions.filter(|folder| files::name_of(folder).starts_with("python3"));
    let sites =
        versions.flat_map(|folder| [folder.join("dist-packages"), folder.join("site-packages")]);
    sites.flat_map(files::list).filter_map(|entry| read_distribution(&entry)).collect()
}

fn read_distribution(entry: &Path) -> Option<(String, Distribution)> {
    let site = files::parent_of(entry);
    let metadata = match entry.extension()?.to_str()? {
        "dist-info" => read_value(entry.join("METADATA"))?,
        "egg-info" => read_value(entry.join("PKG-INFO")).or_else(|| read_value(entry))?,
        _ => return None,
    };
    let header =
        |name: &str| metadata.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let name = normalise(header("Name:")?);
    let origin: Option<DirectUrl> = files::read_json(&entry.join("direct_url.json"));
    let editable = match &origin {
        Some(origin) if origin.dir_info.editable => {
            let path = percent_encoding::percent_decode_str(origin.url.strip_prefix("file://")?);
            Some(path.decode_utf8_lossy().as_ref().into())
        }
        // `setup.py develop` puts the source folder itself on the path.
        None if site.join("setup.py").exists() => Some(site.to_owned()),
        _ => None,
    };
    let cuda = (name == "torch")
        .then(|| torch_cuda(&read_value(site.join("torch/version.py"))?))
        .flatten();
    let version = header("Version:")?.to_owned();
    Some((name, Distribution { version, url: origin.map(|origin| origin.url), editable, cuda }))
}

/// PEP 610.
#[derive(Deserialize)]
struct DirectUrl {
    url: String,
    #[serde(default)]
    dir_info: DirInfo,
}

#[derive(Default, Deserialize)]
struct DirInfo {
    #[serde(default)]
    editable: bool,
}

/// The label in torch's version may be missing, as on PyPI; this file always tells.
fn torch_cuda(version_py: &str) -> Option<String> {
    version_py.lines().find_map(|line| {
        let (target, value) = line.split_once('=')?;
        let value = value.trim().strip_prefix(['\'', '"'])?.strip_suffix(['\'', '"'])?;
        (target.split(':').next()?.trim() == "cuda").then(|| value.to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn torch_s_cuda_is_read_from_its_version_file() {
        assert_eq!(
            torch_cuda("debug = False\ncuda: Optional[str] = '12.8'\n").as_deref(),
            Some("12.8")
        );
        assert_eq!(torch_cuda("cuda = '11.8'\n").as_deref(), Some("11.8"));
        assert_eq!(torch_cuda("__all__ = ['cuda']\ncuda: Optional[str] = None\n"), None);
    }
}
