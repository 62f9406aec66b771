//! The rails that are fit to carry a test.

use fabprov_host::facts::ports::Port;

use crate::locate::Seat;
use crate::results::{Assessment, Code, Finding, Gap, Sheet, Subject};
use crate::topology::{Node, Rail};

pub const BANDWIDTH: &str = "bandwidth";
pub const GPU_MEMORY: &str = "gpu-memory";
pub const COUNTERS: &str = "counters";
pub const WITH_TRAFFIC: [&str; 3] = [BANDWIDTH, GPU_MEMORY, COUNTERS];

/// A port that is up at its full rate.
#[derive(Clone)]
pub struct Member<'a> {
    pub seat: Seat,
    pub rail: usize,
    /// The switch within which its seat has it tested.
    pub leaf: Option<String>,
    pub node: &'a Node<'a>,
    pub subject: &'a Subject,
    pub port: &'a Port,
    /// The PCI address of its GPU.
    pub gpu: Option<&'a str>,
    /// Whether another port of the test uses that GPU too.
    pub shares_gpu: bool,
    pub line_rate: f64,
}

/// Its line rate, or why it takes no part.
fn fitness(node: &Node, rail: &Rail) -> Result<f64, Gap> {
    if rail.port.is_efa() {
        return Gap::not_applicable(
            "EFA has no reliable connections; the `nccl` suite measures it",
        );
    }
    if let Some(fault) = Assessment::of(|found| rail.judge_link(found)).findings.first() {
        return Gap::not_run(format!("it was left out, because of {}", fault.code.id()));
    }
    if rail.gpus.is_empty() && node.gpus() > 0 {
        return Gap::not_run("its GPU is missing");
    }
    rail.line_rate.map_or(Gap::not_run("it has no rate"), Ok)
}

pub fn members<'a>(nodes: &[&'a Node<'a>]) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    for (host, &node) in nodes.iter().enumerate() {
        for rail in &node.rails {
            let Ok(line_rate) = fitness(node, rail) else { continue };
            let on_its_gpu =
                node.rails.iter().filter(|other| other.gpus.first() == rail.gpus.first());
            members.push(Member {
                seat: Seat { host, rail: rail.index },
                rail: rail.index,
                leaf: None,
                node,
                subject: &rail.subject,
                port: rail.port,
                gpu: rail.gpus.first().and_then(|&gpu| node.facts.gpus.get(gpu)).map(|it| &*it.pci),
                shares_gpu: on_its_gpu.count() > 1,
                line_rate,
            });
        }
    }
    // A lone host's ports can only meet each other, through the switch.
    if members.iter().all(|member| member.seat.host == members[0].seat.host) {
        members.iter_mut().for_each(|member| member.seat.rail = 0);
    }
    members
}

pub fn list_the_unfit(node: &Node, sheet: &mut Sheet) {
    for rail in &node.rails {
        if let Err(gap) = fitness(node, rail) {
            for check in WITH_TRAFFIC {
                let assessment = Assessment { findings: Vec::new(), judged: Err(gap.clone()) };
                sheet.check(check, &rail.subject).close(assessment);
            }
        }
    }
    // On Grace no adapter is nearer to a GPU than its CPU is.
    let has_a_choice = node.gpus() > 1 && !node.facts.gpus.iter().any(|gpu| gpu.is_on_grace());
    if node.is_guessed && has_a_choice && !node.rails.is_empty() {
        let evidence = "ports were matched to GPUs by NUMA node and order";
        sheet.add(Finding::new(Code::RDMA_RAILS_GUESSED, node.subject(), evidence));
    }
}
