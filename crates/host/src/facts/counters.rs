//! A port's error counters, before and after a test.

use std::collections::BTreeMap;
use std::path::Path;

pub use fabprov_model::ports::{Changes, CounterChange};

use crate::facts::sysfs;

/// Each counter with its width in bits. Those that an adapter lacks are left out.
const WATCHED: [(&str, u32); 14] = [
    ("link_downed", 8),
    ("link_error_recovery", 8),
    ("symbol_error", 16),
    ("local_link_integrity_errors", 4),
    ("excessive_buffer_overrun_errors", 4),
    ("port_rcv_errors", 16),
    ("port_xmit_discards", 16),
    ("packet_seq_err", 32),
    ("local_ack_timeout_err", 32),
    ("implied_nak_seq_err", 32),
    ("rnr_nak_retry_err", 32),
    // Soft-RoCE's.
    ("rcvd_seq_err", 64),
    ("completer_retry_err", 64),
    ("retry_exceeded_err", 64),
];

pub type Counters = BTreeMap<&'static str, u64>;

pub fn read(port: &Path) -> Counters {
    let value = |name: &str| {
        let mut folders = ["counters", "hw_counters"].into_iter();
        folders.find_map(|folder| sysfs::number(port.join(folder).join(name)))
    };
    WATCHED.into_iter().filter_map(|(name, _)| Some((name, value(name)?))).collect()
}

pub fn changes(before: &Counters, after: &Counters) -> Changes {
    let changed = WATCHED.into_iter().filter_map(|(name, bits)| {
        let (before, after) = (*before.get(name)?, *after.get(name)?);
        let rise = (after > before).then(|| after - before);
        let stopped = after == u64::MAX >> (64 - bits);
        (rise.is_some() || stopped).then(|| CounterChange { name: name.to_owned(), rise })
    });
    let link_unread = [before, after].iter().any(|read| !read.contains_key("link_downed"));
    Changes { changed: changed.collect(), link_unread }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rise_or_a_full_counter_is_reported() {
        let before = [("link_downed", 255), ("symbol_error", 3), ("port_rcv_errors", 9)].into();
        let after = [("link_downed", 255), ("symbol_error", 8), ("port_rcv_errors", 9)].into();
        let found: Vec<_> =
            changes(&before, &after).changed.into_iter().map(|c| (c.name, c.rise)).collect();
        assert_eq!(found, [("link_downed".into(), None), ("symbol_error".into(), Some(5))]);
        assert!(!changes(&before, &after).link_unread);
        assert!(changes(&before, &Counters::new()).link_unread);
    }
}
