//! Whether a node has what the test needs.

use std::collections::BTreeSet;

use fabprov_fleet::profiles::{Catalog, Profile};

use super::manifest::Blueprint;
use crate::results::{Code, Finding, Subject};
use crate::suites::nccl_tests::nodes::Candidate;
use fabprov_fleet::schedulers::kubernetes::objects::Node;
use fabprov_fleet::schedulers::kubernetes::{GPU, MODEL};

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

pub fn profile<'a>(node: &Node, catalog: &'a Catalog) -> Option<&'a Profile> {
    let labels = &node.metadata.labels;
    let cloud = labels.keys().any(|key| key.starts_with("crusoe.ai/")).then_some("crusoe");
    catalog.detect_model(labels.get(MODEL)?, cloud)
}

pub fn candidate(node: &Node, blueprint: &Blueprint) -> Candidate {
    let finding = |code, evidence| Finding::new(code, Subject::host(&node.metadata.name), evidence);
    let short = |resource, needs| {
        let has = node.allocatable(resource);
        (has < needs)
            .then(|| format!("it can allocate {has} of {resource}, where {needs} are expected"))
    };
    let (rdma, devices) = blueprint.rdma();
    let problem = if node.status.conditions.find("Ready", true).is_none() {
        Some(finding(Code::NODE_UNAVAILABLE, "it is not Ready".to_owned()))
    } else if node.spec.unschedulable {
        Some(finding(Code::NODE_UNAVAILABLE, "it is cordoned".to_owned()))
    } else if let Some(evidence) = short(GPU, blueprint.test.gpus) {
        let fix = "install the GPU Operator, or check its device plugin's pod and `nvidia-smi -L` on the node";
        Some(finding(Code::NODE_SHORT_OF_GPUS, evidence).fix(fix))
    } else {
        let others = node
            .status
            .allocatable
            .keys()
            .filter(|key| key.contains('/') && ![GPU, rdma].contains(&key.as_str()));
        let others: String = others.map(|key| format!("; it offers {key}")).collect();
        short(rdma, devices).map(|evidence| finding(Code::NODE_SHORT_OF_RDMA, evidence + &others))
    };
    Candidate { name: node.metadata.name.clone(), problem }
}
