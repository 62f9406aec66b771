//! What `sinfo` says of each node.

use std::collections::BTreeSet;

/// A line for each node of each partition. The reason comes last, as it is free text.
pub const COMMAND: &[&str] = &["sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%T|%G|%E"];

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub gpus: usize,
    /// Empty where the GRES has none.
    pub gpu_type: String,
    pub gres: String,
    /// Why no job would start there.
    pub out_of_service: Option<String>,
}

/// The nodes of `partitions`, a list with commas, or else of the default one.
pub fn parse(listing: &str, partitions: Option<&str>) -> Vec<Node> {
    let mut seen = BTreeSet::new();
    let node = |line: &str| {
        let [name, partition, state, gres, reason] =
            Vec::from_iter(line.splitn(5, '|')).try_into().ok()?;
        let wanted = partitions.map_or(partition.ends_with('*'), |names| {
            names.split(',').any(|name| name == partition.trim_end_matches('*'))
        });
        if !wanted || !seen.insert(name.to_owned()) {
            return None;
        }
        let stopped = ["down", "drain", "fail", "maint", "inval", "unknown", "future"];
        let out = state.ends_with('*') || stopped.iter().any(|word| state.starts_with(word));
        let (gpus, gpu_type) = gpus(gres);
        Some(Node {
            name: name.into(),
            gpus,
            gpu_type: gpu_type.into(),
            gres: gres.into(),
            out_of_service: out.then(|| format!("it is {state} (reason: {reason})")),
        })
    };
    listing.lines().filter_map(node).collect()
}

/// The lines that [`parse`] passes over, although they may stand for a node.
pub fn unreadable(listing: &str) -> impl Iterator<Item = &str> {
    listing.lines().filter(|line| !line.trim().is_empty() && line.splitn(5, '|').count() < 5)
}

/// Of a list such as `gpu:h100:8(S:0,1),shard:h100:64`.
fn gpus(gres: &str) -> (usize, &str) {
    let entries = gres.split(',').filter_map(|entry| entry.split('(').next()?.strip_prefix("gpu:"));
    entries.fold((0, ""), |(total, _), entry| {
        let (kind, count) = entry.rsplit_once(':').unwrap_or(("", entry));
        (total + usize::from(count.parse::<u16>().unwrap_or(0)), kind)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_gpus_are_counted() {
        assert_eq!(gpus("gpu:8"), (8, ""));
        assert_eq!(gpus("gpu:h200:8(S:0,1),shard:h200:64(S:0-1)"), (8, "h200"));
        assert_eq!(gpus("nic:4,gpu:l4:2(S:0),gpu:l4:2(S:1)"), (4, "l4"));
        assert_eq!(gpus("(null)"), (0, ""));
    }

    #[test]
    fn a_line_that_does_not_parse_is_told() {
        let listing = "a|big*|idle|gpu:8|none\n\nb|big*|idle\n";
        assert_eq!(Vec::from_iter(unreadable(listing)), ["b|big*|idle"]);
    }

    #[test]
    fn a_node_in_two_partitions_is_listed_once() {
        let listing = "a|cpu*|idle|(null)|none\nb|big|mixed|gpu:8|none\nb|low|mixed|gpu:8|none\n\
                       c|big|idle*|gpu:8|none\nd|low|drained|gpu:8|fan | noise\n";
        let nodes = |partitions| -> Vec<_> {
            let nodes = parse(listing, partitions).into_iter();
            nodes.map(|node| (node.name, node.out_of_service.is_some())).collect()
        };
        assert_eq!(nodes(None), [("a".into(), false)]);
        assert_eq!(
            nodes(Some("big,low")),
            [("b".into(), false), ("c".into(), true), ("d".into(), true)]
        );
    }
}
