//! Reads an initramfs to its very end, and takes out its modprobe.d files and its driver.
//!
//! An image is a row of cpio archives: plain ones (microcode, early modules), then usually a
//! compressed one. The host's own decompressor checks the latter's length and checksum.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use fabprov_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::files::{self, IoContext};
use super::modules::CONFIG_FOLDERS;
use super::text::TextFile;

const DECOMPRESSORS: [(&[u8], &str); 7] = [
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ", "xz"),
    (b"\x5d\0\0", "lzma"),
    (b"\x02\x21\x4c\x18", "lz4"),
    (b"BZh", "bzip2"),
    (b"\x89LZO", "lzop"),
];
/// Far more than any modprobe.d file has.
const MAX_CONFIG_BYTES: u64 = 1 << 20;
/// The kernel's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    has_init: bool,
    pub configs: Vec<TextFile>,
    /// The path and hash of NVIDIA's module, if the image loads it.
    pub driver: Option<(PathBuf, String)>,
}

/// What has been seen of an image so far.
#[derive(Default)]
struct Members {
    has_init: bool,
    driver: Option<(PathBuf, String)>,
    /// The files in modprobe.d, and those that a link there may lead to, as Debian's NVIDIA files do.
    texts: BTreeMap<PathBuf, Member>,
}

enum Member {
    Text(String),
    Link(PathBuf),
}

fn is_in_config_folder(path: &Path) -> bool {
    CONFIG_FOLDERS.iter().any(|folder| files::parent_of(path) == Path::new(folder))
}

/// Without `.` and `..`.
fn normalised(path: &Path) -> PathBuf {
    let mut plain = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
    }
    plain
}

/// An error means that the image would not boot.
pub fn read(image: &Path) -> Result<Contents> {
    let mut contents = Members::default();
    let mut reader = BufReader::new(File::open(image).at("open", image)?);
    contents.read_archives(&mut reader).context("its archive is cut short or damaged")?;
    let magic = reader.fill_buf().at("read", image)?.to_vec();
    if !magic.is_empty() {
        let position = reader.stream_position().at("read", image)?;
        let mut rest = reader.into_inner();
        rest.seek(io::SeekFrom::Start(position)).at("read", image)?;
        let known = DECOMPRESSORS.iter().find(|(known, _)| magic.starts_with(known));
        let (_, program) = known.ok_or_else(|| Error::new("it holds data that is no archive"))?;
        contents.read_compressed(program, rest)?;
    }
    if !contents.has_init {
        return Err(Error::new("it has no /init"));
    }
    Ok(Contents { has_init: true, configs: contents.configs(), driver: contents.driver })
}

impl Members {
    /// A link that leads nowhere sets nothing, but still hides its namesakes.
    fn configs(&self) -> Vec<TextFile> {
        let paths = self.texts.keys().filter(|path| is_in_config_folder(path));
        let config = |path: &PathBuf| TextFile {
            path: path.clone(),
            content: Some(self.text_at(path).unwrap_or_default().into()),
        };
        paths.map(config).collect()
    }

    fn text_at<'a>(&'a self, mut path: &'a Path) -> Option<&'a str> {
        for _ in 0..MAX_LINKS {
            match self.texts.get(path)? {
                Member::Text(text) => return Some(text),
                Member::Link(target) => path = target,
            }
        }
        None
    }

    fn read_compressed(&mut self, program: &str, input: File) -> Result<()> {
        let mut command = Command::new(program);
        command.arg("-dc").stdin(input).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let mut output =
            BufReader::with_capacity(1 << 16, child.stdout.take().expect("it is piped"));
        let read =
            self.read_archives(&mut output).and_then(|()| io::copy(&mut output, &mut io::sink()));
        drop(output);
        let status = child.wait().with_context(|| format!("waiting for {program}"))?;
        match (read, status.success()) {
            (Ok(0), true) => Ok(()),
            _ => Err(Error::new(format!("its {program} archive is cut short or damaged"))),
        }
    }

    /// Stops at the end, or at the first byte that begins no archive.
    fn read_archives(&mut self, reader: &mut impl BufRead) -> io::Result<()> {
        loop {
            let buffer = reader.fill_buf()?;
            match (buffer.iter().take_while(|byte| **byte == 0).count(), buffer.first()) {
                (0, Some(b'0')) => while self.read_entry(reader)? {},
                (0, _) => return Ok(()),
                (padding, _) => reader.consume(padding),
            }
        }
    }

    /// One member of a "newc" archive; false after its trailer.
    fn read_entry(&mut self, reader: &mut impl Read) -> io::Result<bool> {
        let mut header = [0; 110];
        reader.read_exact(&mut header)?;
        let field = |index: usize| {
            let digits = str::from_utf8(&header[6 + 8 * index..][..8])
                .ok()
                .filter(|_| header.starts_with(b"07070"));
            digits
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .ok_or_else(|| io::Error::other("bad header"))
        };
        let (mode, size, name_size) = (field(1)?, field(6)?, field(11)?);
        let is_link = mode & u64::from(libc::S_IFMT) == u64::from(libc::S_IFLNK);
        let mut name = Vec::new();
        copy_exactly(reader, (110 + name_size).next_multiple_of(4) - 110, &mut name)?;
        let name = String::from_utf8_lossy(&name);
        let path: PathBuf = Path::new("/").join(name.trim_end_matches('\0')).components().collect();
        self.has_init |= path == Path::new("/init");
        let may_be_config = is_in_config_folder(&path)
            || path.starts_with("/etc")
            || path.extension().is_some_and(|extension| extension == "conf");
        if may_be_config && size <= MAX_CONFIG_BYTES {
            let mut bytes = Vec::new();
            copy_exactly(reader, size, &mut bytes)?;
            let text = String::from_utf8_lossy(&bytes).into_owned();
            let member = if is_link {
                Member::Link(normalised(&files::parent_of(&path).join(text)))
            } else {
                Member::Text(text)
            };
            self.texts.insert(path.clone(), member);
        } else if size > 0 && files::name_of(&path).starts_with("nvidia.ko") {
            let mut bytes = Vec::new();
            copy_exactly(reader, size, &mut bytes)?;
            self.driver = Some((path.clone(), super::sha256(bytes)));
        } else {
            copy_exactly(reader, size, &mut io::sink())?;
        }
        copy_exactly(reader, size.next_multiple_of(4) - size, &mut io::sink())?;
        Ok(path != Path::new("/TRAILER!!!"))
    }
}

fn copy_exactly(reader: &mut impl Read, count: u64, into: &mut impl io::Write) -> io::Result<()> {
    match io::copy(&mut reader.take(count), into)? == count {
        true => Ok(()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(members: &[(&str, &str)]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (name, content) in members.iter().chain(&[("TRAILER!!!", "")]) {
            let mut fields = [0; 13];
            let (mode, content) = match content.strip_prefix("-> ") {
                Some(target) => (0o120777, target),
                None => (0o100644, *content),
            };
            (fields[1], fields[6], fields[11]) = (mode, content.len(), name.len() + 1);
            let header: String = fields.iter().map(|field| format!("{field:08X}")).collect();
            for part in [format!("070701{header}{name}\0"), content.into()] {
                bytes.extend(part.bytes());
                bytes.resize(bytes.len().next_multiple_of(4), 0);
            }
        }
        bytes
    }

    #[test]
    fn a_link_in_modprobe_d_is_followed_inside_the_image() {
        let image = tempfile::NamedTempFile::new().unwrap();
        let members = [
            ("etc/alternatives/chosen", "-> /etc/nvidia/current/own.conf"),
            ("etc/modprobe.d/linked.conf", "-> ../alternatives/chosen"),
            ("etc/modprobe.d/looped.conf", "-> looped.conf"),
            ("etc/nvidia/current/own.conf", "blacklist nouveau\n"),
            ("init", "#!"),
        ];
        std::fs::write(image.path(), archive(&members)).unwrap();
        let configs = read(image.path()).unwrap().configs;
        let texts: Vec<_> = configs.iter().map(TextFile::text).collect();
        assert_eq!(texts, ["blacklist nouveau\n", ""]);
    }

    #[test]
    fn only_the_whole_image_reads() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("image");
        std::fs::write(
            &path,
            archive(&[("./etc/modprobe.d/a.conf", "options a b=1\n"), ("init", "#!")]),
        )
        .unwrap();
        let mut image = archive(&[("kernel/x86/microcode/x.bin", "early")]);
        image.resize(512, 0);
        image.extend(Command::new("gzip").arg("-c").arg(&path).output().unwrap().stdout);

        std::fs::write(&path, &image).unwrap();
        let config = TextFile {
            path: "/etc/modprobe.d/a.conf".into(),
            content: Some("options a b=1\n".into()),
        };
        assert_eq!(read(&path).unwrap().configs, [config]);
        for length in (0..image.len()).rev().step_by(7) {
            std::fs::write(&path, &image[..length]).unwrap();
            assert!(read(&path).is_err(), "{length} of {} bytes", image.len());
        }
    }
}
