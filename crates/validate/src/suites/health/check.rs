//! What a health check is: a pure function of what was read, for each host, GPU or rail.

use super::host::Host;
use crate::results::{Assessment, Finding, Judged, Subject};
use crate::topology::{Node, Rail};

pub struct Check {
    pub name: &'static str,
    pub judge: Judge,
}

/// Each takes its readings with `?`, so one that is missing leaves the check not run.
#[derive(Clone, Copy)]
pub enum Judge {
    Host(fn(&Host, &mut Vec<Finding>) -> Judged),
    Gpu(fn(&Host, usize, &mut Vec<Finding>) -> Judged),
    Rail(fn(&Host, &Rail, &mut Vec<Finding>) -> Judged),
    /// For a check that compares hosts. It gives an assessment for each, in their order.
    Fleet(fn(&[Host]) -> Vec<Assessment>),
}

impl Check {
    pub fn subjects(&self, node: &Node) -> Vec<Subject> {
        match self.judge {
            Judge::Host(_) | Judge::Fleet(_) => vec![node.subject()],
            Judge::Gpu(_) => (0..node.gpus()).map(|gpu| node.gpu(gpu)).collect(),
            Judge::Rail(_) => node.rails.iter().map(|rail| rail.subject.clone()).collect(),
        }
    }
}
