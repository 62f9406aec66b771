//! Whether what is mounted is what a line of fstab asks for. The kernel spells both in its own way.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::fstab::Line;
use crate::system::mounts::Mounted;
use crate::system::process::Runner;
use crate::system::read_value;

/// These refuse most new options while they are mounted.
pub const NETWORK_KINDS: [&str; 4] = ["nfs", "nfs4", "cifs", "smb3"];
const READ_ONLY_KINDS: [&str; 4] = ["iso9660", "squashfs", "erofs", "udf"];
/// Each flag that the kernel lists, and its opposite.
const FLAGS: [(&str, &str); 5] =
    [("ro", "rw"), ("nosuid", "suid"), ("nodev", "dev"), ("noexec", "exec"), ("noatime", "atime")];
const TAGS: [&str; 4] = ["UUID", "LABEL", "PARTUUID", "PARTLABEL"];

impl Line {
    fn has(&self, option: &str) -> bool {
        self.options.split(',').any(|own| own == option)
    }

    pub fn is_bind(&self) -> bool {
        self.has("bind") || self.has("rbind")
    }

    /// Whether the last of the two is the flag; `None` if it has neither.
    fn asks_for(&self, flag: &str, opposite: &str) -> Option<bool> {
        let last = self.options.rsplit(',').find(|option| [flag, opposite].contains(option));
        last.map(|option| option == flag)
    }

    fn tag(&self) -> Option<(&str, &str)> {
        let (tag, value) = self.source.split_once('=').filter(|(tag, _)| TAGS.contains(tag))?;
        Some((tag, value.trim_matches('"')))
    }

    /// udev may have made no link for the tag, or one to another path of the same disk.
    pub fn is_tag_of(&self, live: &Mounted, runner: &Runner) -> bool {
        self.tag().filter(|_| live.source.starts_with("/dev/")).is_some_and(|(tag, value)| {
            let mut blkid = runner.tool("blkid");
            blkid.args(["-c", "/dev/null", "-o", "value", "-s", tag, &live.source]);
            runner.run(&mut blkid).is_ok_and(|found| found.trim_end() == value)
        })
    }

    /// The device's path, for a source that is a tag.
    fn tagged_device(&self) -> Option<PathBuf> {
        let (tag, value) = self.tag()?;
        let name = value.replace('/', r"\x2f").replace(' ', r"\x20");
        Some(format!("/dev/disk/by-{}/{name}", tag.to_lowercase()).into())
    }

    pub fn is_source_of(&self, live: &Mounted) -> bool {
        let is_same_file = |one: &Path, other: &Path| match (one.metadata(), other.metadata()) {
            (Ok(one), Ok(other)) => (one.dev(), one.ino()) == (other.dev(), other.ino()),
            _ => false,
        };
        let source = Path::new(&self.source);
        if self.is_bind() {
            return is_same_file(source, &live.path);
        }
        // systemd holds the place until the first use.
        if live.kind == "autofs" {
            return self.has("x-systemd.automount");
        }
        if NETWORK_KINDS.contains(&live.kind.as_str()) {
            return self.source.trim_end_matches('/') == live.source.trim_end_matches('/');
        }
        if live.source.starts_with("/dev/") && !live.kind.starts_with("fuse.") {
            let image = read_value(format!("/sys/dev/block/{}/loop/backing_file", live.device));
            let device = self.tagged_device().unwrap_or_else(|| source.into());
            return self.source == live.source
                || is_same_file(&device, Path::new(&live.source))
                || image.is_some_and(|image| is_same_file(source, Path::new(&image)));
        }
        // Lustre, BeeGFS and FUSE may each rename their source, so only the type can be told.
        let kind = |name: &str| name.trim_start_matches("fuse.").to_owned();
        kind(&self.kind) == kind(&live.kind)
            || (self.kind == "fuse" && live.kind.starts_with("fuse"))
    }

    /// The flags that the mount should have and has not.
    pub fn flags_missing_from(&self, live: &Mounted) -> Vec<&'static str> {
        if live.kind == "autofs" {
            return Vec::new();
        }
        // A bind mount starts with the flags of its source.
        let is_writable = !self.is_bind() && !READ_ONLY_KINDS.contains(&live.kind.as_str());
        let missing = |(flag, opposite): (&'static str, &'static str)| {
            let by_default = (flag == "ro" && is_writable).then_some(false);
            let wanted = self.asks_for(flag, opposite).or(by_default)?;
            let is_set = live.options.iter().any(|option| option == flag);
            (wanted != is_set).then_some(if wanted { flag } else { opposite })
        };
        FLAGS.into_iter().filter_map(missing).collect()
    }

    /// The options that turn a mount made by `old` into this one.
    pub fn remount_options(&self, old: Option<&Self>, live: &Mounted) -> String {
        let was_dropped = |(flag, _): &(&str, &str)| old.is_some_and(|old| old.has(flag));
        let dropped = FLAGS.into_iter().filter(was_dropped).map(|(_, opposite)| opposite);
        let options = ["remount"].into_iter().chain(dropped).chain(self.flags_missing_from(live));
        let own = self.options.split(',').filter(|option| *option != "defaults");
        let mut all: Vec<&str> = options.collect();
        all.extend(own.map(|option| if option == "rbind" { "bind" } else { option }));
        all.join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(source: &str, kind: &str, options: &str) -> Line {
        Line { source: source.into(), kind: kind.into(), options: options.into() }
    }

    fn live(source: &str, kind: &str, options: &str) -> Mounted {
        let options = options.split(',').map(String::from).collect();
        let (kind, source) = (kind.into(), source.into());
        Mounted { path: "/data".into(), device: "0:0".into(), kind, source, options }
    }

    #[test]
    fn a_source_is_recognised_as_the_kernel_spells_it() {
        for (wanted, found, is_same) in [
            (line("a:/x/", "nfs", "vers=4"), live("a:/x", "nfs4", "rw"), true),
            (line("a:/x", "nfs", "vers=4"), live("b:/x", "nfs4", "rw"), false),
            (line("a:/x", "nfs", "x-systemd.automount"), live("systemd-1", "autofs", "rw"), true),
            (line("a@tcp:/x", "lustre", "ro"), live("192.0.2.1@tcp:/x", "lustre", "rw"), true),
            (line("a:/x", "glusterfs", "ro"), live("a:/x", "fuse.glusterfs", "rw"), true),
            (line("/dev/md0", "auto", "ro"), live("/dev/md0", "xfs", "rw"), true),
            (line("UUID=none", "xfs", "ro"), live("/dev/md0", "xfs", "rw"), false),
            (line("tmpfs", "tmpfs", "ro"), live("a:/x", "nfs4", "rw"), false),
        ] {
            assert_eq!(wanted.is_source_of(&found), is_same, "{wanted:?} {found:?}");
        }
    }

    #[test]
    fn only_flags_that_were_asked_for_and_writability_are_judged() {
        let missing = |options, kind, found| {
            line("a", kind, options).flags_missing_from(&live("a", kind, found))
        };
        assert_eq!(missing("defaults,noexec", "xfs", "ro,nosuid"), ["rw", "noexec"]);
        assert!(missing("ro,rw,noexec,exec", "xfs", "rw").is_empty());
        assert!(missing("defaults", "squashfs", "ro").is_empty());
        assert!(missing("bind", "none", "ro").is_empty());
    }
}
