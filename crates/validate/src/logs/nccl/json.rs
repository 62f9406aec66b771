//! The file that `-J` writes. It holds the whole environment, secrets included, which is skipped.

use std::fmt;
use std::io::Read;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Log;
use super::row::{Group, Head, Row};
use super::run::Run;
use crate::logs::text::{pattern, quote};

pub fn starts(bytes: &[u8]) -> bool {
    let start = pattern!(
        r#"^\s*\{\s*"(?:version|start_time|args|env|nccl_version|config|results|average_bus_bandwidth)"\s*:"#
    );
    let text = String::from_utf8_lossy(bytes);
    start.is_match(&text) && ["\"start_time\"", "\"bus_bw\""].iter().any(|key| text.contains(key))
}

/// Also gives the errors that the file lists. A file that breaks off keeps the rows before.
pub fn read(input: impl Read) -> (Log, Vec<String>) {
    let mut report = Report::default();
    let mut json = serde_json::Deserializer::from_reader(input);
    let outcome = json.deserialize_map(&mut report).and_then(|()| json.end());
    let Report { mut run, bounds_checked, errors, recognised } = report;
    if let Err(error) = outcome {
        run.gaps.add(format!(
            "the JSON can't be read from line {}, column {}",
            error.line(),
            error.column()
        ));
    } else if !bounds_checked || run.average.is_none() {
        run.gaps.add("the JSON has no closing results".to_owned());
    }
    let mut log = Log::default();
    if recognised {
        super::file(&mut log.ended, run, None);
    }
    (log, errors)
}

#[derive(Default)]
struct Report {
    run: Run,
    bounds_checked: bool,
    errors: Vec<String>,
    recognised: bool,
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Key {
    Args,
    NcclVersion,
    Config,
    Results,
    OutOfBounds,
    /// Some releases misspell it.
    #[serde(alias = "average_bus_bandwidith")]
    AverageBusBandwidth,
    Errors,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct Config {
    nthreads: Option<usize>,
    ngpus: Option<usize>,
    validation: Option<i64>,
    /// The first GPU of each process.
    #[serde(default)]
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    rank: usize,
    #[serde(default)]
    group: usize,
    hostname: String,
    #[serde(default)]
    device: usize,
    #[serde(default)]
    device_info: String,
}

#[derive(Deserialize)]
struct Entry {
    size: usize,
    count: usize,
    #[serde(rename = "type")]
    element: String,
    redop: Option<String>,
    root: Option<String>,
    out_of_place: Option<Figures>,
    in_place: Option<Figures>,
}

#[derive(Deserialize)]
struct Figures {
    #[serde(alias = "cpu_time")]
    time: f64,
    alg_bw: f64,
    bus_bw: f64,
    nwrong: Option<f64>,
}

#[derive(Deserialize)]
struct Bounds {
    count: u64,
    okay: Okay,
}

#[derive(Deserialize)]
struct Average {
    #[serde(alias = "bandwidith")]
    bandwidth: f64,
    okay: Okay,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Okay {
    Flag(bool),
    Word(String),
}

impl Okay {
    fn failed(&self) -> bool {
        match self {
            Self::Flag(okay) => !okay,
            Self::Word(word) => word == "false",
        }
    }
}

impl Report {
    fn configure(&mut self, config: Config) {
        self.run.unchecked |= config.validation == Some(0);
        let each =
            config.nthreads.unwrap_or(1).saturating_mul(config.ngpus.unwrap_or(1)).clamp(1, 64);
        for Device { rank, group, hostname, device, device_info } in config.devices {
            for gpu in 0..each {
                let (rank, device) = (rank.saturating_add(gpu), device.saturating_add(gpu));
                self.run.placement.add(rank, group, &hostname, device, device_info.trim());
            }
        }
    }
}

impl<'de> Visitor<'de> for &mut Report {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a report of nccl-tests")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key()? {
            self.recognised |= matches!(key, Key::NcclVersion | Key::AverageBusBandwidth);
            match key {
                Key::Args => {
                    let args: Vec<String> = map.next_value()?;
                    let program = args.first().and_then(|path| path.rsplit('/').next());
                    self.run.collective =
                        program.and_then(|name| Some(quote(name.split_once("_perf")?.0)));
                }
                Key::Config => self.configure(map.next_value()?),
                Key::Results => map.next_value_seed(Rows(&mut self.run))?,
                Key::OutOfBounds => {
                    let Bounds { count, okay } = map.next_value()?;
                    self.bounds_checked = true;
                    if count > 0 || okay.failed() {
                        self.run.wrong.add(format!("{count} values are out of bounds"));
                    }
                }
                Key::AverageBusBandwidth => {
                    let Average { bandwidth, okay } = map.next_value()?;
                    (self.run.average, self.run.too_slow_for_itself) =
                        (Some(bandwidth), okay.failed());
                }
                Key::Errors => {
                    let errors: Vec<String> = map.next_value()?;
                    self.errors = errors.iter().map(|text| quote(text)).collect();
                    self.errors.retain(|text| !text.is_empty());
                }
                Key::NcclVersion | Key::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Adds each row as it is read, so that the list is never held.
struct Rows<'a>(&'a mut Run);

impl<'de> DeserializeSeed<'de> for Rows<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of results")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let group = |Figures { time, alg_bw, bus_bw, nwrong }| Group {
            microseconds: time,
            algbw: alg_bw,
            busbw: bus_bw,
            wrong: nwrong,
        };
        while let Some(entry) = list.next_element::<Entry>()? {
            let head = Head {
                bytes: entry.size,
                count: entry.count,
                element: quote(&entry.element),
                reduction: entry.redop.as_deref().map(quote),
                root: entry.root.and_then(|root| root.trim().parse().ok()),
            };
            match (entry.out_of_place.map(group), entry.in_place.map(group)) {
                (Some(out_of_place), Some(in_place)) => {
                    self.0.add(Row { head, out_of_place, in_place })
                }
                (first, second) => {
                    self.0.gaps.add("a result is cut short".to_owned());
                    self.0.note_wrong(
                        head.bytes,
                        first.or(second).and_then(|g| g.wrong),
                        "in part",
                    );
                }
            }
        }
        Ok(())
    }
}
