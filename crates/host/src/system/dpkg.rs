//! dpkg's database and locks, read directly: its tools' prose is slow and translated.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use fabprov_model::error::{Error, Result};
use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::Mutex;

use super::{files, read_value};

const LOCKS: [&str; 4] = [
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Package {
    pub name: String,
    pub architecture: String,
    pub version: String,
    pub provides: Vec<String>,
    pub held: bool,
    pub state: State,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Absent,
    /// Unpacked or half configured.
    Unfinished,
    Installed,
}

pub type Packages = Arc<[Package]>;

/// Every package that is at least partly installed.
pub fn packages() -> Result<Packages> {
    // Every apt task asks, and comparing the text costs far less than parsing it.
    static LAST: Mutex<Option<(Vec<u8>, Packages)>> = Mutex::new(None);
    let mut last = LAST.lock();
    let status = files::read(Path::new("/var/lib/dpkg/status"))?.ok_or_else(|| {
        Error::new("this host has no dpkg database").hint("`apt` tasks need Debian or Ubuntu")
    })?;
    last.take_if(|(text, _)| *text != status);
    let (_, packages) = last.get_or_insert_with(|| {
        let packages = parse(&String::from_utf8_lossy(&status));
        (status, packages)
    });
    Ok(packages.clone())
}

pub fn parse(status: &str) -> Packages {
    status
        .split("\n\n")
        .map(parse_package)
        .filter(|package| package.state != State::Absent)
        .collect()
}

fn parse_package(paragraph: &str) -> Package {
    let mut package = Package::default();
    for (field, value) in paragraph.lines().filter_map(|line| line.split_once(": ")) {
        match field {
            "Package" => package.name = value.into(),
            "Architecture" => package.architecture = value.into(),
            "Version" => package.version = value.into(),
            "Provides" => {
                let names = value.split(',').filter_map(|item| item.split_whitespace().next());
                package.provides = names.map(String::from).collect();
            }
            "Status" => {
                package.held = value.starts_with("hold ");
                package.state = match value.rsplit(' ').next() {
                    Some("installed" | "triggers-pending" | "triggers-awaited") => State::Installed,
                    Some("not-installed" | "config-files") => State::Absent,
                    _ => State::Unfinished,
                };
            }
            _ => {}
        }
    }
    package
}

/// dpkg has logged steps that it never merged into its database.
pub fn has_pending_updates() -> bool {
    let is_step = |path: &std::path::PathBuf| files::name_of(path).parse::<u32>().is_ok();
    files::list("/var/lib/dpkg/updates").iter().any(is_step)
}

/// The process that holds one of apt's or dpkg's locks, as "name (pid N)".
pub fn lock_holder() -> Option<String> {
    LOCKS.iter().find_map(|path| {
        let mut lock =
            libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        fcntl(File::open(path).ok()?, FcntlArg::F_GETLK(&mut lock)).ok()?;
        (lock.l_type != libc::F_UNLCK as libc::c_short).then(|| {
            let name = read_value(format!("/proc/{}/comm", lock.l_pid));
            format!("{} (pid {})", name.as_deref().unwrap_or("another program"), lock.l_pid)
        })
    })
}
