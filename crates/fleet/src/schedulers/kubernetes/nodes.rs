//! Which nodes are meant, and what each can allocate.

use std::collections::BTreeSet;

use super::Settings;
use super::objects::Node;
use crate::schedulers::Nodes;

pub const GPU: &str = "nvidia.com/gpu";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const MODEL: &str = "nvidia.com/gpu.product";

/// Those that are named, else those that have GPUs or are labelled as if they should, or are of
/// the same instance type. Where there is none, all of them, so that each says what it lacks.
pub fn of_interest(mut nodes: Vec<Node>, own: &Settings, left_out: &mut Vec<String>) -> Vec<Node> {
    nodes.retain(|Node { metadata, .. }| {
        Nodes::admit(own.nodes.as_ref(), &metadata.name)
            && own.node_selector.iter().all(|(key, value)| metadata.labels.get(key) == Some(value))
    });
    let for_gpus = |node: &Node| {
        node.status.allocatable.contains_key(GPU)
            || [MODEL, "nvidia.com/gpu.present"]
                .iter()
                .any(|key| node.metadata.labels.contains_key(*key))
    };
    if !matches!(own.nodes, Some(Nodes::Named(_))) && nodes.iter().any(for_gpus) {
        // A node that has lost all its GPUs loses their labels too.
        let kind = |node: &Node| node.metadata.labels.get(INSTANCE_TYPE).cloned();
        let kinds: BTreeSet<_> =
            nodes.iter().filter(|node| for_gpus(node)).filter_map(kind).collect();
        let is_other =
            |node: &mut Node| !for_gpus(node) && kind(node).is_none_or(|it| !kinds.contains(&it));
        left_out.extend(nodes.extract_if(.., is_other).map(|node| node.metadata.name));
    }
    nodes
}

impl Node {
    pub fn allocatable(&self, resource: &str) -> usize {
        let amount = self.status.allocatable.get(resource).map_or("0", String::as_str);
        // Shared devices come in thousands, which the API writes as `1k`.
        amount.replace('k', "000").parse().unwrap_or(0)
    }

    pub fn gpus(&self) -> usize {
        self.allocatable(GPU)
    }

    /// The nearest level of the network that a provider's labels name.
    pub fn unit(&self) -> Option<String> {
        let labels = &self.metadata.labels;
        let of_aws = labels
            .iter()
            .filter(|(key, _)| key.starts_with("topology.k8s.aws/network-node-layer-"));
        let named = ["fabric.topograph.run/tier-0", "crusoe.ai/pod.id"]
            .into_iter()
            .find_map(|key| labels.get(key));
        named.or(of_aws.max().map(|(_, value)| value)).cloned()
    }

    pub fn architecture(&self) -> Option<String> {
        self.metadata.labels.get("kubernetes.io/arch").cloned()
    }
}
