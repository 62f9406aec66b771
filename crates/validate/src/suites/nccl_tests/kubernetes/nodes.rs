//! What a node can allocate.

use std::collections::BTreeSet;

use fabprov_fleet::profiles::{Catalog, Profile};

use super::manifest::Blueprint;
use super::objects::Node;
use super::settings::Settings;
use crate::results::{Code, Finding, Subject};
use crate::suites::nccl_tests::nodes::{Candidate, Nodes};

const GPU: &str = "nvidia.com/gpu";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const MODEL: &str = "nvidia.com/gpu.product";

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

/// The scheduler could put the job on either model, and no floor holds for both.
pub fn mixed_models(nodes: &[Node]) -> Option<Finding> {
    let models = nodes.iter().filter_map(|node| Some(node.metadata.labels.get(MODEL)?.as_str()));
    let models = Vec::from_iter(BTreeSet::from_iter(models));
    (models.len() > 1).then(|| {
        let evidence = format!("the nodes have different GPUs: {}", models.join(", "));
        Finding::new(Code::UNSUPPORTED, Subject::Fleet, evidence).fix(format!(
            "test one model at a time: set node_selector = {{ \"{MODEL}\" = \"{}\" }} under [kubernetes]",
            models[0]
        ))
    })
}

impl Node {
    fn allocatable(&self, resource: &str) -> usize {
        let amount = self.status.allocatable.get(resource).map_or("0", String::as_str);
        // Shared devices come in thousands, which the API writes as `1k`.
        amount.replace('k', "000").parse().unwrap_or(0)
    }

    pub fn gpus(&self) -> usize {
        self.allocatable(GPU)
    }

    pub fn architecture(&self) -> Option<String> {
        self.metadata.labels.get("kubernetes.io/arch").cloned()
    }

    pub fn profile<'a>(&self, catalog: &'a Catalog) -> Option<&'a Profile> {
        let labels = &self.metadata.labels;
        let cloud = labels.keys().any(|key| key.starts_with("crusoe.ai/")).then_some("crusoe");
        catalog.detect_model(labels.get(MODEL)?, cloud)
    }

    pub fn candidate(&self, blueprint: &Blueprint) -> Candidate {
        let finding =
            |code, evidence| Finding::new(code, Subject::host(&self.metadata.name), evidence);
        let short = |resource, needs| {
            let has = self.allocatable(resource);
            (has < needs)
                .then(|| format!("it can allocate {has} of {resource}, where {needs} are expected"))
        };
        let (rdma, devices) = blueprint.rdma();
        let problem = if self.status.conditions.find("Ready", true).is_none() {
            Some(finding(Code::NODE_UNAVAILABLE, "it is not Ready".to_owned()))
        } else if self.spec.unschedulable {
            Some(finding(Code::NODE_UNAVAILABLE, "it is cordoned".to_owned()))
        } else if let Some(evidence) = short(GPU, blueprint.test.gpus) {
            let fix = "install the GPU Operator, or check its device plugin's pod and `nvidia-smi -L` on the node";
            Some(finding(Code::NODE_SHORT_OF_GPUS, evidence).fix(fix))
        } else {
            let others = self
                .status
                .allocatable
                .keys()
                .filter(|key| key.contains('/') && ![GPU, rdma].contains(&key.as_str()));
            let others: String = others.map(|key| format!("; it offers {key}")).collect();
            short(rdma, devices)
                .map(|evidence| finding(Code::NODE_SHORT_OF_RDMA, evidence + &others))
        };
        Candidate { name: self.metadata.name.clone(), problem }
    }
}
