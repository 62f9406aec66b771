//! Reads an initramfs to its very end, and takes out its modprobe.d files and its driver.
//!
//! An image is a row of cpio archives: plain ones (microcode, early modules), then usually a
//! compressed one. The host's own decompressor checks the latter's length and checksum.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    has_init: bool,
    pub configs: Vec<TextFile>,
    /// The path and hash of NVIDIA's module, if the image loads it.
    pub driver: Option<(PathBuf, String)>,
}

/// An error means that the image would not boot.
pub fn read(image: &Path) -> Result<Contents> {
    let mut contents = Contents::default();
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
    match contents.has_init {
        true => Ok(contents),
        false => Err(Error::new("it has no /init")),
    }
}

impl Contents {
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
        let (size, name_size) = (field(6)?, field(11)?);
        let mut name = Vec::new();
        copy_exactly(reader, (110 + name_size).next_multiple_of(4) - 110, &mut name)?;
        let name = String::from_utf8_lossy(&name);
        let path: PathBuf = Path::new("/").join(name.trim_end_matches('\0')).components().collect();
        self.has_init |= path == Path::new("/init");
        if CONFIG_FOLDERS.iter().any(|folder| files::parent_of(&path) == Path::new(folder)) {
            let mut bytes = Vec::new();
            copy_exactly(reader, size, &mut bytes)?;
            let content = Some(String::from_utf8_lossy(&bytes).into_owned());
            self.configs.push(TextFile { path: path.clone(), content });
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
            (fields[6], fields[11]) = (content.len(), name.len() + 1);
            let header: String = fields.iter().map(|field| format!("{field:08X}")).collect();
            for part in [format!("070701{header}{name}\0"), (*content).into()] {
                bytes.extend(part.bytes());
                bytes.resize(bytes.len().next_multiple_of(4), 0);
            }
        }
        bytes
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
