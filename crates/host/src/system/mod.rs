//! How a Linux host is read and changed. Facts and task kinds are built on this.

pub mod boot;
pub mod dpkg;
pub mod fetch;
pub mod files;
pub mod initrd;
pub mod modules;
pub mod mounts;
pub mod process;
pub mod python;
pub mod spool;
pub mod text;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;

use nix::unistd::{AccessFlags, Uid, User, access};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// Set for an agent that no login started.
pub const STARTED_LOCALLY: &str = "FABPROV_LOCAL";

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/".into())
}

pub fn hostname() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn user_name() -> String {
    // The controller asks for each host, and a lookup may go to a directory server.
    static NAMES: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    let uid = Uid::effective();
    let look_up = || User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name);
    NAMES.lock().entry(uid.as_raw()).or_insert_with(look_up).clone()
}

/// Set in a process that becomes an account with no home of its own.
pub static LENT_STATE_DIR: OnceLock<PathBuf> = OnceLock::new();

/// Where this account keeps what it must remember. A home may be shared, hence the host's name.
pub fn state_dir() -> PathBuf {
    if Uid::effective().is_root() {
        return "/var/lib/fabprov".into();
    }
    if let Some(lent) = LENT_STATE_DIR.get() {
        return lent.clone();
    }
    // With a read-only home, the agent was given a private folder elsewhere.
    let beside_agent =
        std::env::current_exe().ok().filter(|_| access(&home(), AccessFlags::W_OK).is_err());
    let base = beside_agent
        .map_or_else(|| home().join(".local/state/fabprov"), |agent| agent.with_file_name("state"));
    base.join("hosts").join(hostname())
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes))
}

/// Reads a small file, trimmed; `None` if it is missing, unreadable or empty.
pub fn read_value(path: impl AsRef<std::path::Path>) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn environment() -> BTreeMap<String, String> {
    let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}
