//! The IMEX domain, through which GPUs of different hosts share memory over NVLink.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{PROGRAM_LIMIT, Reading};
use crate::system::process::Runner;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Imex {
    /// `UP` when all is well. `None` if the daemon did not answer.
    pub state: Option<String>,
    pub nodes: usize,
    /// systemd starts it at boot, so it is not left to each job.
    #[serde(default)]
    pub is_enabled: bool,
    /// The addresses of the nodes that are not `READY`.
    pub unready: Vec<String>,
    /// The marks in the table of connections, other than `C` for connected.
    pub bad_marks: BTreeSet<String>,
}

pub fn read(root: &Path) -> Option<Reading<Imex>> {
    root.join("etc/nvidia-imex/nodes_config.cfg").exists().then(|| {
        let runner = Runner::quiet(PROGRAM_LIMIT);
        let printed = runner.try_run(runner.tool(root.join("usr/bin/nvidia-imex-ctl")).arg("-N"));
        let unit = root.join("etc/systemd/system/multi-user.target.wants/nvidia-imex.service");
        let imex = Imex::parse(&printed.map_err(|why| why.to_string())?.text());
        Ok(Imex { is_enabled: unit.symlink_metadata().is_ok(), ..imex })
    })
}

impl Imex {
    fn parse(printed: &str) -> Self {
        let (mut imex, mut in_table) = (Self::default(), false);
        for line in printed.lines().map(str::trim) {
            // The node that was asked has stars around its address.
            let mut words = line.split_whitespace().filter(|word| !["-", "*"].contains(word));
            if let Some(state) = line.strip_prefix("Domain State:") {
                (imex.state, in_table) = (Some(state.trim().to_owned()), false);
            } else if line.starts_with("Node #") {
                imex.nodes += 1;
                let address = words.nth(2).unwrap_or_default();
                if words.next() != Some("READY") {
                    imex.unready.push(address.to_owned());
                }
            } else if in_table {
                imex.bad_marks.extend(words.skip(1).filter(|mark| *mark != "C").map(String::from));
            } else {
                in_table = line.starts_with("Nodes From");
            }
        }
        imex
    }
}
