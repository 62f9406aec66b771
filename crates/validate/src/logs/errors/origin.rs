//! Who printed a line, about which adapter and peer, and when.

use crate::logs::text::{field, pattern, quote};

/// Month, day, hour, minute and second. torch prints no year.
pub type Time = [u8; 5];

#[derive(Clone, PartialEq)]
pub enum Speaker {
    Host(String),
    Rank(u32),
}

impl Speaker {
    pub fn of(line: &str) -> Option<Self> {
        let rank = || field(&pattern!(r"\[[Rr]ank ?([0-9]+)\]").captures(line)?, 1);
        host(line).map(Self::Host).or_else(|| rank().map(Self::Rank))
    }

    /// A rank may well be on the host.
    pub fn is_other_than(&self, other: &Self) -> bool {
        self != other && std::mem::discriminant(self) == std::mem::discriminant(other)
    }
}

impl std::fmt::Display for Speaker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host(name) => f.write_str(name),
            Self::Rank(number) => write!(f, "rank {number}"),
        }
    }
}

pub fn host(line: &str) -> Option<String> {
    let host = pattern!(concat!(
        r"([0-9]*[A-Za-z][A-Za-z0-9._-]*):[0-9]+:[0-9]+ \[[0-9]+\] ",
        r"|([A-Za-z0-9._-]+): Test (?:NCCL|CUDA|timeout)",
        r"| \.\. ([A-Za-z0-9._-]+) pid [0-9]+: ",
        r"|\[([A-Za-z][A-Za-z0-9._-]*):[0-9]+ *(?::[0-9]+)*\]",
        r"|srun: error: ([A-Za-z0-9._-]+): task",
        r"|(?:on node|\.[0-9]+ ON) ([A-Za-z][A-Za-z0-9._-]*)",
    ));
    host.captures(line)?.iter().skip(1).flatten().next().map(|name| quote(name.as_str()))
}

pub fn adapter(line: &str) -> Option<String> {
    let name = pattern!(concat!(
        r"(?-u:\b)(?:mlx[45]_(?:[a-z]+_?)?[0-9]+|(?:ib|roce|rdma)p[0-9][0-9a-z]*",
        r"|(?:bnxt_re|irdma|erdma_|ionic_|rxe)[0-9]+)(?-u:\b)",
    ));
    name.find(line).map(|name| quote(name.as_str()))
}

/// The name or address of the other end, as NCCL prints it.
pub fn peer(line: &str) -> Option<String> {
    let peer = pattern!(r"(?:peer|[Cc]onnect to|recv from|send to) ([A-Za-z0-9.:_-]+)<[0-9]+>");
    peer.captures(line).map(|found| quote(&found[1]))
}

/// The address on which a rank says that it listens.
pub fn own_address(line: &str) -> Option<String> {
    let address = pattern!(r"(?:Bootstrap ?: Using|OOB) (?:\[0\])?[^ :]+:([0-9a-f.:]+)<");
    address.captures(line).map(|found| quote(&found[1]))
}

pub fn time(line: &str) -> Option<Time> {
    let iso = pattern!(r"[0-9]{4}-([0-9]{2})-([0-9]{2})[T ]([0-9]{2}):([0-9]{2}):([0-9]{2})");
    let torch = pattern!(r"[EWF]([0-9]{1,2})([0-9]{2}) ([0-9]{2}):([0-9]{2}):([0-9]{2})\.");
    let found = iso.captures(line).or_else(|| torch.captures(line))?;
    Some([1, 2, 3, 4, 5].map(|group| field(&found, group).unwrap_or(0)))
}
