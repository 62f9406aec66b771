//! Kubernetes, through the user's kubectl.

mod cordon;
mod kubectl;
mod nodes;
pub mod objects;
mod pod_exec;
mod settings;

pub use cordon::Cordon;
use fabprov_model::error::Result;
pub use kubectl::Kubectl;
pub use nodes::{GPU, MODEL, of_interest};
use objects::{List, Node};
pub use pod_exec::PodExec;
pub use settings::Settings;

use super::nodes::{Listed, choose};
use crate::transport::Handle;

/// Also checks the rights that reaching them needs, and clears away what a lost controller left.
pub async fn list(own: &Settings, handle: &Handle) -> Result<Vec<Listed>> {
    let kubectl = Kubectl::new(own, handle);
    kubectl.require(pod_exec::RIGHTS).await?;
    let ended = "--field-selector=status.phase!=Running,status.phase!=Pending";
    kubectl.run(&["delete", "pods", "--selector", pod_exec::LABEL, ended, "--wait=false"]).await?;
    let nodes = kubectl.get::<List<Node>>(&["nodes"]).await?.items;
    let listed = of_interest(nodes, own, &mut Vec::new()).into_iter().map(|node| {
        let internal = node.status.addresses.iter().find(|it| it.kind == "InternalIP");
        let is_ready = node.status.conditions.find("Ready", true).is_some();
        Listed {
            address: internal.map_or(&node.metadata.name, |it| &it.address).clone(),
            gpus: node.gpus(),
            unit: node.unit(),
            obstacle: (!is_ready).then(|| "it is not Ready".into()),
            name: node.metadata.name,
        }
    });
    Ok(choose(own.nodes.as_ref(), listed.collect()))
}
