//! Hashes a crate's sources, so that a controller can tell an agent of another build. The crates
//! whose types cross the wire share this script.

use std::path::{Path, PathBuf};
use std::{fs, io};

fn find_sources(folder: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            find_sources(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") && path.exists() {
            found.push(path);
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut sources = Vec::new();
    find_sources(Path::new("src"), &mut sources)?;
    sources.sort();
    // FNV-1a, as the standard library's hash may differ between compilers.
    let mut hash: u32 = 0x811c_9dc5;
    for source in sources {
        for byte in fs::read(source)? {
            hash = (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        }
    }
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=SOURCE_HASH={hash:08x}");
    Ok(())
}
