//! Whether a node has what the test needs.

use fabprov_fleet::schedulers::slurm::sinfo::Node;

use crate::results::{Code, Finding, Severity, Subject};
use crate::suites::nccl_tests::nodes::Candidate;

/// When `any_will_do`, a node without GPUs may just be one of the partition's CPU nodes.
pub fn candidate(node: &Node, gpus: usize, any_will_do: bool) -> Candidate {
    let subject = Subject::host(&node.name);
    let problem = if node.gpus < gpus {
        let evidence = format!("its GRES is {}, where {gpus} GPUs are expected", node.gres);
        let finding = Finding::new(Code::NODE_SHORT_OF_GPUS, subject, evidence).fix(
            "compare `nvidia-smi -L` on the node with gres.conf; on managed Slurm, wait for the \
                 GPU Operator. If it has no GPUs, set `partition` or `nodes`",
        );
        let severity =
            if any_will_do && node.gpus == 0 { Severity::Warning } else { finding.severity };
        Some(Finding { severity, ..finding })
    } else {
        node.out_of_service.as_ref().map(|why| Finding::new(Code::NODE_UNAVAILABLE, subject, why))
    };
    Candidate { name: node.name.clone(), problem }
}
