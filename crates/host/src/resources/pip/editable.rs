//! An editable install, and the inputs whose change means building it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::system::files::IoContext;
use crate::system::process::Runner;
use crate::system::python::{Distributions, Interpreter};
use crate::system::{files, sha256};

const SOURCE_EXTENSIONS: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "cu", "cuh", "h", "hpp", "inl", "pyx", "pxd", "rs", "cmake", "in"];
const BUILD_FILES: [&str; 6] =
    ["setup.py", "setup.cfg", "pyproject.toml", "CMakeLists.txt", "meson.build", "Cargo.toml"];

pub struct Project {
    pub source: PathBuf,
    /// Its distribution's name, if it is installed.
    pub installed_as: Option<String>,
    now: Build,
    last: Option<Build>,
    record: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Build {
    inputs: BTreeMap<String, String>,
    /// The extensions that the build left in the source tree, where `git clean` removes them.
    products: BTreeSet<PathBuf>,
}

/// The files under `folder`, without hidden folders, build output, venvs and linked folders.
fn walk(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in files::list(folder) {
        let name = files::name_of(&path);
        let is_output = ["build", "dist", "target"].contains(&name.as_str())
            || path.join("pyvenv.cfg").exists();
        if path.is_file() {
            found.push(path);
        } else if !path.is_symlink() && !name.starts_with('.') && !is_output {
            walk(&path, found);
        }
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

impl Project {
    pub fn read(
        source: &Path,
        python: &Interpreter,
        installed: &Distributions,
        isolated: bool,
        runner: &Runner,
    ) -> Result<Self> {
        let real = source.canonicalize().ok().filter(|real| real.is_dir()).ok_or_else(|| {
            Error::new(format!("there is no folder {}", source.display()))
                .hint("name the task that checks it out in `after`")
        })?;
        let mut paths = Vec::new();
        walk(&real, &mut paths);
        let mut sources = String::new();
        for path in paths.iter().filter(|path| {
            has_extension(path, &SOURCE_EXTENSIONS)
                || BUILD_FILES.contains(&files::name_of(path).as_str())
        }) {
            sources +=
                &format!("{} {}\n", sha256(std::fs::read(path).at("read", path)?), path.display());
        }
        let mut inputs = BTreeMap::from([
            ("the native sources".to_owned(), sha256(sources)),
            ("the task's env".to_owned(), sha256(format!("{:?}", runner.env()))),
            ("Python".to_owned(), python.version.clone()),
        ]);
        let answer = |program: &Path, arguments: &[&str]| {
            runner.run(runner.tool(program).args(arguments).current_dir(&real)).ok()
        };
        if real.join(".git").exists() {
            inputs.extend(
                answer("git".as_ref(), &["rev-parse", "HEAD"])
                    .map(|commit| ("the commit".into(), commit)),
            );
        }
        if runner.env().contains_key("CUDA_HOME")
            || paths.iter().any(|path| has_extension(path, &["cu"]))
        {
            let toolkit =
                Path::new(runner.env().get("CUDA_HOME").map_or("/usr/local/cuda", String::as_str));
            inputs.extend(
                answer(&toolkit.join("bin/nvcc"), &["--version"])
                    .map(|version| ("the CUDA toolkit".into(), version)),
            );
        }
        // Without isolation the build compiles against these.
        let linked = installed.iter().filter(|(name, _)| {
            !isolated
                && (*name == "torch"
                    || name.starts_with("nvidia-nvshmem")
                    || name.starts_with("nvidia-nccl"))
        });
        inputs.extend(linked.map(|(name, found)| {
            (
                name.clone(),
                format!("{} {}", found.version, found.cuda.as_deref().unwrap_or_default()),
            )
        }));

        let is_ours =
            |folder: &PathBuf| folder.canonicalize().is_ok_and(|folder| folder.starts_with(&real));
        // In the home, not with the host: whoever shares the one shares the build.
        let key = sha256(format!("{}\n{}", python.executable.display(), real.display()));
        let record = crate::system::home().join(".local/state/fabprov/builds").join(key);
        Ok(Self {
            source: source.into(),
            installed_as: installed
                .iter()
                .find(|(_, found)| found.editable.as_ref().is_some_and(is_ours))
                .map(|(name, _)| name.clone()),
            now: Build {
                inputs,
                products: paths.into_iter().filter(|path| has_extension(path, &["so"])).collect(),
            },
            last: files::read_json(&record),
            record,
        })
    }

    pub fn reason_to_build(&self) -> Option<String> {
        let last = match &self.last {
            _ if self.installed_as.is_none() => return Some("it is not installed".into()),
            None => return Some("what it was built from is not known".into()),
            Some(last) => last,
        };
        let names: BTreeSet<_> =
            last.inputs.keys().chain(self.now.inputs.keys()).map(String::as_str).collect();
        let changed: Vec<_> = names
            .into_iter()
            .filter(|name| last.inputs.get(*name) != self.now.inputs.get(*name))
            .collect();
        match changed.is_empty() {
            true => last
                .products
                .difference(&self.now.products)
                .next()
                .map(|lost| format!("{} is gone", lost.display())),
            false => Some(format!("{} changed", changed.join(", "))),
        }
    }

    /// Called before a build, so that one that fails halfway is never taken for done.
    pub fn forget_build(&self) -> Result<()> {
        files::remove(&self.record)
    }

    pub fn record_build(&self) -> Result<()> {
        files::write_json(&self.record, &self.now)
    }
}
