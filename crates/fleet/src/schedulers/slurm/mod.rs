//! Slurm, through its commands on a login node or on this machine.

mod scontrol;
mod settings;
pub mod sinfo;
mod srun;

use std::collections::HashMap;

use fabprov_model::error::{Error, Result};
pub use scontrol::Scontrol;
pub use settings::{SbatchOption, Settings};
pub use srun::Srun;

use super::Shell;
use super::nodes::{Listed, choose};
use crate::transport::Handle;

pub fn shell(handle: &Handle) -> Shell {
    Shell::new(handle, "set `login` under [slurm] to a host that has Slurm's commands on its PATH")
}

pub async fn list(own: &Settings, handle: &Handle) -> Result<Vec<Listed>> {
    let shell = shell(handle);
    let listing = shell.read(sinfo::COMMAND).await?;
    if let Some(line) = sinfo::unreadable(&listing).next() {
        return Err(Error::new(format!("sinfo printed a line that is not of a node: {line}"))
            .hint("run `sinfo --Node` by hand, and unset any SINFO_ variable in the login"));
    }
    let addresses =
        shell.read(&["sinfo", "--noheader", "--all", "--Node", "--format=%N %o"]).await?;
    let addresses: HashMap<_, _> = addresses.lines().filter_map(|it| it.split_once(' ')).collect();
    let listed = sinfo::parse(&listing, own.partition.as_deref()).into_iter().map(|node| Listed {
        address: addresses.get(node.name.as_str()).map_or(node.name.clone(), |it| it.trim().into()),
        name: node.name,
        gpus: node.gpus,
        unit: None,
        obstacle: node.out_of_service,
    });
    Ok(choose(own.nodes.as_ref(), listed.collect()))
}
