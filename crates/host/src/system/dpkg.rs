//! dpkg's database and locks, read directly: its tools' prose is slow and translated.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use compact_str::CompactString;
use fabprov_model::error::{Error, Result};
use memchr::memmem::Finder;
use nix::fcntl::{FcntlArg, fcntl};
use parking_lot::Mutex;

use super::files::IoContext;
use super::{files, read_value};

const LOCKS: [&str; 4] = [
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
];

/// Every run reads thousands, so short text is kept without an allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Package {
    pub name: CompactString,
    pub architecture: CompactString,
    pub version: CompactString,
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

pub type Packages = Arc<Vec<Package>>;

/// Every package that is at least partly installed.
pub fn packages() -> Result<Packages> {
    // Every apt task asks. dpkg puts a new file in the old one's place, and keeping the old one open
    // keeps its inode from being used for that.
    static LAST: Mutex<Option<(File, Version, Packages)>> = Mutex::new(None);
    let (mut last, path) = (LAST.lock(), Path::new("/var/lib/dpkg/status"));
    let found = files::metadata(path)?.ok_or_else(|| {
        Error::new("this host has no dpkg database").hint("`apt` tasks need Debian or Ubuntu")
    })?;
    if let Some((_, _, packages)) =
        last.as_ref().filter(|(_, version, _)| *version == version_of(&found))
    {
        return Ok(packages.clone());
    }
    let file = File::open(path).at("read", path)?;
    let (version, packages) =
        (version_of(&file.metadata().at("read", path)?), read(&file).at("read", path)?);
    Ok(last.insert((file, version, packages)).2.clone())
}

type Version = (u64, u64, i64, i64);

fn version_of(file: &Metadata) -> Version {
    (file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

/// In pieces, as touching megabytes of fresh memory would cost more than all the parsing.
fn read(mut status: impl Read) -> io::Result<Packages> {
    const PIECE: u64 = 64 << 10;
    let (paragraph_end, fields) = (Finder::new("\n\n"), FIELDS.map(Finder::new));
    let (mut text, mut packages) = (b"\n".to_vec(), Vec::new());
    loop {
        let is_last = status.by_ref().take(PIECE).read_to_end(&mut text)? == 0;
        let mut start = 0;
        for end in paragraph_end.find_iter(&text).chain(is_last.then_some(text.len())) {
            packages.push(parse_package(text.get(start..end).unwrap_or_default(), &fields));
            start = end + 1;
        }
        if is_last {
            packages.retain(|package| package.state != State::Absent);
            return Ok(packages.into());
        }
        text.drain(..start);
    }
}

pub fn parse(status: &str) -> Packages {
    read(status.as_bytes()).unwrap_or_default()
}

const FIELDS: [&str; 5] =
    ["\nPackage: ", "\nArchitecture: ", "\nVersion: ", "\nProvides: ", "\nStatus: "];

/// The paragraph begins with a newline.
fn parse_package(paragraph: &[u8], fields: &[Finder; 5]) -> Package {
    let [name, architecture, version, provides, status] = fields.each_ref().map(|field| {
        let rest =
            field.find(paragraph).map_or(&[][..], |at| &paragraph[at + field.needle().len()..]);
        str::from_utf8(&rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())])
            .unwrap_or_default()
    });
    let provides = provides.split(',').filter_map(|item| item.split_ascii_whitespace().next());
    Package {
        name: name.into(),
        architecture: architecture.into(),
        version: version.into(),
        provides: provides.map(String::from).collect(),
        held: status.starts_with("hold "),
        state: match status.rsplit(' ').next().unwrap_or_default() {
            "installed" | "triggers-pending" | "triggers-awaited" => State::Installed,
            "not-installed" | "config-files" | "" => State::Absent,
            _ => State::Unfinished,
        },
    }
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
