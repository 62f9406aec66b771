//! What a check, a finding or a measurement is about.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    Fleet,
    Host {
        host: String,
    },
    /// Numbered in PCI bus order, as by nvidia-smi.
    Gpu {
        host: String,
        gpu: usize,
    },
    Port {
        host: String,
        port: String,
    },
    /// The same port of every host.
    Rail {
        rail: usize,
        port: String,
    },
    /// In a measurement, data went from `from` to `to`.
    Pair {
        from: Box<Subject>,
        to: Box<Subject>,
    },
    Paths {
        paths: Vec<Subject>,
    },
    /// Whatever a saved log was of.
    Log,
    Switch {
        switch: String,
    },
    /// A pair of these is a link between switches.
    SwitchPort {
        switch: String,
        port: u8,
    },
}

impl Subject {
    pub fn host(host: &str) -> Self {
        Self::Host { host: host.to_owned() }
    }

    pub fn gpu(host: &str, gpu: usize) -> Self {
        Self::Gpu { host: host.to_owned(), gpu }
    }

    pub fn port(host: &str, port: &str) -> Self {
        Self::Port { host: host.to_owned(), port: port.to_owned() }
    }

    pub fn host_name(&self) -> Option<&str> {
        match self {
            Self::Host { host } | Self::Gpu { host, .. } | Self::Port { host, .. } => Some(host),
            _ => None,
        }
    }

    /// The hosts that a result on it counts for. A rail or a set of paths is the fabric's, and no host's.
    pub fn hosts(&self) -> Vec<&str> {
        match self {
            Self::Pair { from, to } => [from.hosts(), to.hosts()].concat(),
            other => other.host_name().into_iter().collect(),
        }
    }

    pub fn pair(from: Self, to: Self) -> Self {
        Self::Pair { from: Box::new(from), to: Box::new(to) }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fleet => write!(f, "all hosts"),
            Self::Log => write!(f, "the log"),
            Self::Host { host } => write!(f, "{host}"),
            Self::Gpu { host, gpu } => write!(f, "{host} GPU {gpu}"),
            Self::Port { host, port } => write!(f, "{host} {port}"),
            Self::Rail { rail, port } => write!(f, "rail {rail} ({port})"),
            Self::Switch { switch } => write!(f, "{switch}"),
            Self::SwitchPort { switch, port } => write!(f, "{switch} port {port}"),
            Self::Pair { from, to } => write!(f, "{from} to {to}"),
            Self::Paths { paths } => match paths.as_slice() {
                [path] => path.fmt(f),
                [Self::Port { .. }, ..] => write!(f, "{} ports", paths.len()),
                [Self::Switch { .. }, ..] => write!(f, "{} switches", paths.len()),
                _ => write!(f, "{} paths", paths.len()),
            },
        }
    }
}
