//! Unpacks an archive so that it can't write outside its folder.
//!
//! It goes into an empty folder first, where `tar` and `unzip` refuse `..` and follow no link of
//! the archive's own. Its files are then moved over one by one, and never through a link.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};

use crate::system::files;
use crate::system::files::IoContext;
use crate::system::process::Runner;

const ZIP: &[u8] = b"PK\x03\x04";
/// How an archive begins, the program that reads it, and its package. A plain image may lack these.
const READERS: [(&[u8], &str, &str); 4] = [
    (ZIP, "unzip", "unzip"),
    (b"\xfd7zX", "xz", "xz-utils"),
    (b"\x28\xb5\x2f\xfd", "zstd", "zstd"),
    (b"BZh", "bzip2", "bzip2"),
];

/// Returns every file and link that the archive put there.
pub fn into_folder(archive: &Path, folder: &Path, runner: &Runner) -> Result<BTreeSet<PathBuf>> {
    let staging =
        tempfile::Builder::new().prefix(".fabprov-").tempdir_in(folder).at("write in", folder)?;
    extract(archive, staging.path(), runner)?;
    let mut moves = Vec::new();
    plan_moves(staging.path(), folder, &mut moves)?;
    let mut placed = BTreeSet::new();
    for (from, to) in moves {
        list_files(&from, &to, &mut placed);
        fs::rename(&from, &to).at("write", &to)?;
    }
    Ok(placed)
}

fn extract(archive: &Path, folder: &Path, runner: &Runner) -> Result<()> {
    let mut magic = Vec::new();
    File::open(archive)
        .and_then(|file| file.take(4).read_to_end(&mut magic))
        .at("read", archive)?;
    if let Some((_, program, package)) = READERS.iter().find(|(start, ..)| magic.starts_with(start))
        && runner.muted().try_run(runner.tool(program).arg("--help")).is_err()
    {
        return Err(Error::new(format!("the host has no `{program}`"))
            .hint(format!("install {package} in an earlier task")));
    }
    let mut command = if magic == ZIP {
        let mut unzip = runner.tool("unzip");
        unzip.arg("-q").arg(archive);
        unzip
    } else {
        // As root, tar would give the files to whoever had the packer's user id.
        let mut tar = runner.tool("tar");
        tar.args(["--no-same-owner", "-xf"]).arg(archive);
        tar
    };
    runner
        .run(command.current_dir(folder))
        .map(drop)
        .map_err(|error| error.hint("it must be a tar or zip archive, with no `..` in its names"))
}

/// Nothing is moved before all of it is known to fit.
fn plan_moves(from: &Path, to: &Path, moves: &mut Vec<(PathBuf, PathBuf)>) -> Result<()> {
    for entry in fs::read_dir(from).at("read", from)? {
        let entry = entry.at("read", from)?;
        let (new, place) = (entry.path(), to.join(entry.file_name()));
        let is_folder = entry.file_type().at("read", &new)?.is_dir();
        match files::link_metadata(&place)?.map(|old| (old.is_dir(), is_folder)) {
            None | Some((false, false)) => moves.push((new, place)),
            Some((true, true)) => plan_moves(&new, &place, moves)?,
            Some(_) => {
                return Err(Error::new(format!(
                    "{} is a folder on one side, and a file or a link on the other",
                    place.display()
                ))
                .hint("move it out of the way, or unpack into another folder"));
            }
        }
    }
    Ok(())
}

fn list_files(from: &Path, to: &Path, found: &mut BTreeSet<PathBuf>) {
    if from.is_symlink() || !from.is_dir() {
        found.insert(to.into());
        return;
    }
    for inner in files::list(from) {
        list_files(&inner, &to.join(inner.file_name().unwrap_or_default()), found);
    }
}
