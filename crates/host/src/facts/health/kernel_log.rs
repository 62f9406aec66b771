//! What the kernel has logged since boot about GPUs, NVSwitches, ports and gdrdrv.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{PROGRAM_LIMIT, Reading};
use crate::facts::ports::Port;
use crate::system::process::Runner;

const FALLEN_OFF_THE_BUS: u32 = 79;
const KEPT_CHARACTERS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelLog {
    /// In seconds after boot: where the log begins, if it has lost older messages.
    pub begins: Option<f64>,
    pub xids: Vec<Xid>,
    /// Errors that an NVSwitch calls fatal.
    pub switch_errors: Option<Occurrence>,
    /// When each port's link went down.
    pub link_downs: BTreeMap<String, Vec<f64>>,
    /// Why the kernel refused gdrdrv.
    pub gdrdrv_refusal: Option<String>,
    /// The GPUs that the driver could not start, by addresses as an Xid has them.
    #[serde(default)]
    pub init_failures: BTreeMap<String, Occurrence>,
    /// The adapters that complain of their slot's power, by their addresses.
    #[serde(default)]
    pub low_power: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Xid {
    /// With no function, as in `0000:1a:00`.
    pub pci: String,
    pub number: u32,
    /// Blackwell's NVLink events say so. Those that do not are counted apart.
    #[serde(default)]
    pub is_nonfatal: bool,
    pub seen: Occurrence,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Occurrence {
    pub count: u64,
    /// In seconds after boot.
    pub last_at: f64,
    pub last_message: String,
}

impl KernelLog {
    /// From the kernel's buffer, or from the journal if that is closed to us or has overflowed.
    pub fn read(root: &Path, ports: &[Port]) -> Reading<Self> {
        let buffer = Self::from_buffer(&root.join("dev/kmsg"), ports);
        let begins = buffer.as_ref().map_or(Some(f64::INFINITY), |log| log.begins);
        let Some(begins) = begins else { return buffer };
        let runner = Runner::quiet(PROGRAM_LIMIT);
        let mut journalctl = runner.tool(root.join("usr/bin/journalctl"));
        journalctl.args(["--dmesg", "--quiet", "--no-pager", "--output=short-monotonic"]);
        let printed = runner.run(&mut journalctl).unwrap_or_default();
        let journal = Self::from_text(&printed, ports);
        // An account that may not read the journal gets no error, only no lines.
        let goes_further = !printed.trim().is_empty() && journal.begins.unwrap_or(0.0) < begins;
        if goes_further { Ok(journal) } else { buffer }
    }

    fn from_buffer(path: &Path, ports: &[Port]) -> Reading<Self> {
        let describe = |why: std::io::Error| format!("/dev/kmsg: {why}");
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        // Each read gives one record, and fails if that does not fit.
        let mut reader = BufReader::with_capacity(64 << 10, file.map_err(describe)?);
        let (mut log, mut line, mut is_empty) = (Self::default(), Vec::new(), true);
        loop {
            line.clear();
            match reader.read_until(b'\n', &mut line) {
                Ok(0) => break,
                Err(why) if why.kind() == ErrorKind::WouldBlock => break,
                // The record that was next has been overwritten.
                Err(why) if why.kind() == ErrorKind::BrokenPipe => continue,
                Err(why) => return Err(describe(why)),
                Ok(_) => {}
            }
            let line = String::from_utf8_lossy(&line);
            let Some((sequence, seconds, message)) = record(&line) else { continue };
            if std::mem::take(&mut is_empty) && sequence != 0 {
                log.begins = Some(seconds);
            }
            log.note(seconds, &message.replace("\\x0a", " "), ports);
        }
        if is_empty { Err("/dev/kmsg is empty".into()) } else { Ok(log) }
    }

    /// As `dmesg` and `journalctl` print it. A message goes on in lines that are indented.
    pub fn from_text(text: &str, ports: &[Port]) -> Self {
        let mut log = Self::default();
        for (index, message) in text.replace("\n ", " ").lines().enumerate() {
            let stamp = message.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            let seconds = stamp.and_then(|(stamp, _)| stamp.trim().parse().ok());
            let seconds = seconds.filter(|seconds: &f64| seconds.is_finite()).unwrap_or(0.0);
            // The journal stamps the first messages with its own start, some seconds into the boot.
            if index == 0 && !message.contains("Linux version") && seconds > 60.0 {
                log.begins = Some(seconds);
            }
            log.note(seconds, message, ports);
        }
        log
    }

    fn note(&mut self, seconds: f64, message: &str, ports: &[Port]) {
        if let Some((_, report)) = message.split_once("NVRM: Xid (") {
            let Some((pci, rest)) = report.trim_start_matches("PCI:").split_once("): ") else {
                return;
            };
            // The cause may have scrolled away, and is graver than the cleanup that names it.
            let cause = rest.split_once("caused by previous Xid ").map(|(_, cause)| cause);
            let is_nonfatal = rest.contains(" Nonfatal ");
            for number in [Some(rest), cause].into_iter().flatten().filter_map(leading_number) {
                self.xid(pci, number, is_nonfatal).add(seconds, &format!("Xid {rest}"));
            }
        } else if let Some(start) = message.find("RmInitAdapter failed") {
            let gpu = message[..start].rsplit_once("GPU ").map_or("", |(_, pci)| pci);
            self.init_failures.entry(slot(gpu)).or_default().add(seconds, &message[start..]);
        } else if let Some(start) = message.find("Detected insufficient power") {
            let named = ports.iter().filter_map(|port| port.pci.clone());
            for pci in named.filter(|pci| message.contains(pci)) {
                self.low_power.insert(pci, tidy(&message[start..]));
            }
        } else if message.contains("fallen off the bus") {
            let mut words = message.split_whitespace();
            let pci = words.find(|word| word.matches(':').count() >= 2).unwrap_or_default();
            self.xid(pci, FALLEN_OFF_THE_BUS, false).add(seconds, "the GPU has fallen off the bus");
        } else if let Some(start) = message.find("SXid (").filter(|_| message.contains(", Fatal")) {
            self.switch_errors.get_or_insert_default().add(seconds, &message[start..]);
        } else if let Some(start) = message.find("gdrdrv: ").filter(|_| message.contains("symbol"))
        {
            self.gdrdrv_refusal.get_or_insert_with(|| tidy(&message[start..]));
        } else if ["Link down", "Link DOWN"].iter().any(|words| message.contains(words)) {
            let words = || message.split_whitespace().map(|word| word.trim_end_matches(':'));
            let is_named = |port: &&Port| {
                words().any(|word| word == port.device || Some(word) == port.pci.as_deref())
            };
            for port in ports.iter().filter(is_named) {
                self.link_downs.entry(port.name()).or_default().push(seconds);
            }
        }
    }

    fn xid(&mut self, pci: &str, number: u32, is_nonfatal: bool) -> &mut Occurrence {
        let pci = slot(pci);
        let is_same =
            |xid: &Xid| (&xid.pci, xid.number, xid.is_nonfatal) == (&pci, number, is_nonfatal);
        let index = self.xids.iter().position(is_same).unwrap_or_else(|| {
            self.xids.push(Xid { pci, number, is_nonfatal, seen: Occurrence::default() });
            self.xids.len() - 1
        });
        &mut self.xids[index].seen
    }
}

impl Occurrence {
    fn add(&mut self, seconds: f64, message: &str) {
        *self = Self { count: self.count + 1, last_at: seconds, last_message: tidy(message) };
    }
}

/// `priority,sequence,microseconds,flags;message`. The lines that may follow it are indented.
fn record(line: &str) -> Option<(u64, f64, &str)> {
    let (header, message) = line.split_once(';')?;
    let mut fields = header.split(',').map(str::parse::<u64>);
    let (_, sequence, time) = (fields.next()?.ok()?, fields.next()?.ok()?, fields.next()?.ok()?);
    Some((sequence, time as f64 / 1e6, message))
}

/// A PCI address with no function.
fn slot(pci: &str) -> String {
    pci.split(['.', ' ']).next().unwrap_or_default().to_ascii_lowercase()
}

fn leading_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn tidy(message: &str) -> String {
    message.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(KEPT_CHARACTERS).collect()
}
