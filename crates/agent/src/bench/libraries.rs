//! Finds the libraries that benchmarks load.
//!
//! cudarc looks for `libnccl.so`, while packages and wheels ship only `libnccl.so.2`, and it panics
//! when it finds nothing. So the agent gives each worker a folder of links with the plain names, and
//! the worker checks that a library loads before it lets cudarc try.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fabprov_model::bench::{FailureKind, Library, Outcome};

use super::system;

/// The name under which a worker loads it.
pub fn link_name(library: Library) -> &'static str {
    match library {
        Library::Cuda => "libcuda.so",
        Library::Cublas => "libcublas.so",
        Library::CublasLt => "libcublasLt.so",
        Library::Nccl => "libnccl.so",
        Library::Verbs => "libibverbs.so.1",
    }
}

/// Older first: every driver that runs CUDA 13 also runs 12.
fn file_names(library: Library) -> &'static [&'static str] {
    match library {
        Library::Cuda => &["libcuda.so.1"],
        Library::Cublas => &["libcublas.so.12", "libcublas.so.13", "libcublas.so.11"],
        Library::CublasLt => &["libcublasLt.so.12", "libcublasLt.so.13", "libcublasLt.so.11"],
        Library::Nccl => &["libnccl.so.2"],
        Library::Verbs => &["libibverbs.so.1"],
    }
}

fn package(library: Library) -> &'static str {
    match library {
        Library::Cuda => "install the NVIDIA driver with its libraries (libnvidia-compute-VERSION)",
        Library::Cublas | Library::CublasLt => {
            "install libcublas-12-8 with apt, or nvidia-cublas-cu12 with pip"
        }
        Library::Nccl => "install libnccl2 with apt, or nvidia-nccl-cu12 with pip",
        Library::Verbs => "install libibverbs1 and ibverbs-providers with apt",
    }
}

pub fn require(library: Library) -> Outcome<()> {
    system::load_library(link_name(library))
        .map_err(|reason| FailureKind::MissingLibrary.because(reason).hint(package(library)))
}

/// The system's copy, else one from a Python environment.
pub fn find(library: Library, python: Option<&Path>) -> Option<PathBuf> {
    first_in(library, &system_folders()).or_else(|| match library {
        Library::Cublas | Library::CublasLt | Library::Nccl => {
            first_in(library, &wheel_folders(python))
        }
        Library::Cuda | Library::Verbs => None,
    })
}

fn first_in(library: Library, folders: &[PathBuf]) -> Option<PathBuf> {
    let names = file_names(library).iter();
    let mut paths = names.flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.find(|path| path.is_file())
}

fn system_folders() -> Vec<PathBuf> {
    let mut folders: Vec<_> =
        env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect();
    let cache = printed(Command::new("/sbin/ldconfig").arg("-p"));
    // 32-bit entries name no architecture: `(libc6)` against `(libc6,x86-64)`.
    for line in cache.lines().filter(|line| line.contains("64)") || line.contains("64,")) {
        let folder = line.split_once(" => ").and_then(|(_, path)| Path::new(path).parent());
        if let Some(folder) = folder.filter(|new| !folders.iter().any(|known| known == new)) {
            folders.push(folder.to_owned());
        }
    }
    folders.extend(matching(Path::new("/usr/local"), "cuda*/lib64"));
    folders.retain(|folder| folder.is_absolute() && !folder.ends_with("stubs"));
    folders
}

fn wheel_folders(python: Option<&Path>) -> Vec<PathBuf> {
    let playbook_venv =
        env::home_dir().map(|home| home.join(".local/share/fabprov/venv/bin/python"));
    let interpreters = [python.map(Path::to_owned), playbook_venv, Some("python3".into())];
    let mut folders = Vec::new();
    for interpreter in interpreters.into_iter().flatten() {
        let paths = printed(
            Command::new(interpreter).args(["-c", "import sys; print(*sys.path, sep='\\n')"]),
        );
        let paths = paths.lines().map(Path::new).filter(|path| path.is_absolute());
        folders.extend(paths.flat_map(|path| matching(path, "nvidia/*/lib")));
    }
    folders
}

fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    glob::glob(&format!("{folder}/{pattern}")).into_iter().flatten().flatten().collect()
}

fn printed(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_wheels_library_is_found_through_its_interpreter() {
        let root = tempfile::tempdir().unwrap();
        let library = root.path().join("site [1]/nvidia/cu13/lib/libcublas.so.13");
        fs::create_dir_all(library.parent().unwrap()).unwrap();
        fs::write(&library, "").unwrap();
        let stand_in_python = root.path().join("python");
        let script = format!("#!/bin/sh\necho '{}/site [1]'\n", root.path().display());
        fs::write(&stand_in_python, script).unwrap();
        fs::set_permissions(&stand_in_python, fs::Permissions::from_mode(0o755)).unwrap();

        let folders = wheel_folders(Some(&stand_in_python));
        assert_eq!(first_in(Library::Cublas, &folders[..1]), Some(library));
        assert_eq!(first_in(Library::Nccl, &folders[..1]), None);
    }
}
