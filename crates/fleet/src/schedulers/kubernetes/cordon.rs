//! Cordoning, emptying and returning Kubernetes' nodes.

use std::collections::BTreeMap;

use fabprov_model::error::Result;
use serde_json::json;

use super::objects::{List, Node, Pod};
use super::{Kubectl, pod_exec};
use crate::schedulers::standing::{Boot, NodeState, Standing};

/// A cordon has neither an owner nor a reason of its own.
const REASON: &str = "fabprov/reason";
const MANAGER: &str = "fabprov";
const RIGHTS: &[&str] = &["list nodes", "get nodes", "patch nodes"];
const RIGHTS_TO_EMPTY: &[&str] =
    &["list pods --all-namespaces", "create pods --subresource=eviction --all-namespaces"];

/// Their pods are started again elsewhere, and lose no work.
const SERVICES: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];
/// Their pods belong to the node.
const FIXTURES: [&str; 2] = ["DaemonSet", "Node"];

pub struct Cordon {
    pub kubectl: Kubectl,
    pub evicts_jobs: bool,
}

fn state_of(node: Node) -> (String, NodeState) {
    // The annotation stays if someone else lifts the cordon and later sets their own. The record of
    // who set the field does not.
    let is_ours = node.metadata.managed_fields.iter().any(|fields| {
        fields.manager == MANAGER && fields.fields_v1["f:spec"].get("f:unschedulable").is_some()
    });
    let standing = match node.metadata.annotations.get(REASON) {
        _ if !node.spec.unschedulable => Standing::InService,
        Some(reason) if is_ours => Standing::OutByUs(reason.clone()),
        _ => Standing::OutByOthers("it is cordoned".into()),
    };
    let is_ready = node.status.conditions.find("Ready", true).is_some();
    let boot = is_ready.then_some(Boot::Id(node.status.node_info.boot_id));
    (node.metadata.name, NodeState { standing, boot, version: node.metadata.resource_version })
}

fn is_owned_by(pod: &Pod, kinds: &[&str]) -> bool {
    pod.metadata.owner_references.iter().any(|owner| kinds.contains(&owner.kind.as_str()))
}

impl Cordon {
    pub async fn check_rights(&self, will_empty: bool) -> Result<()> {
        self.kubectl
            .require(&[RIGHTS, if will_empty { RIGHTS_TO_EMPTY } else { &[] }].concat())
            .await
    }

    /// One node, or all.
    pub async fn read(&self, node: Option<&str>) -> Result<BTreeMap<String, NodeState>> {
        let only = format!(
            "--field-selector={}",
            node.map(|it| format!("metadata.name={it}")).unwrap_or_default()
        );
        let nodes: List<Node> =
            self.kubectl.get(&["nodes", "--show-managed-fields", &only]).await?;
        Ok(nodes.items.into_iter().map(state_of).collect())
    }

    /// With a reason it cordons, and with none it returns. It fails if the node is no longer as `seen`.
    pub async fn set(&self, node: &str, seen: &NodeState, reason: Option<&str>) -> Result<()> {
        let patch = json!({
            "metadata": {"resourceVersion": seen.version, "annotations": {REASON: reason}},
            "spec": {"unschedulable": reason.map(|_| true)},
        });
        let (manager, patch) = (format!("--field-manager={MANAGER}"), format!("--patch={patch}"));
        self.kubectl.run(&["patch", "node", node, "--type=merge", &manager, &patch]).await.map(drop)
    }

    /// The pods that have to go first. With `evict`, those that may be evicted are asked to.
    pub async fn jobs(&self, node: &str, evict: bool) -> Result<Vec<String>> {
        let on_node = format!(
            "--field-selector=spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        );
        let not_ours = format!("--selector={}", pod_exec::LABEL.replace('=', "!="));
        let pods: List<Pod> =
            self.kubectl.get(&["pods", "--all-namespaces", &on_node, &not_ours]).await?;
        let mut jobs = Vec::new();
        for pod in pods.items.iter().filter(|pod| !is_owned_by(pod, &FIXTURES)) {
            let may_go = evict && (self.evicts_jobs || is_owned_by(pod, &SERVICES));
            let mut job = format!("pod {}/{}", pod.metadata.namespace, pod.metadata.name);
            if may_go
                && pod.metadata.deletion_timestamp.is_none()
                && let Err(refusal) = self.evict(pod).await
            {
                job += &format!(" ({refusal})");
            }
            jobs.push(job);
        }
        Ok(jobs)
    }

    /// Unlike a deletion, this keeps to the pod's disruption budget.
    async fn evict(&self, pod: &Pod) -> Result<()> {
        let (name, namespace) = (&pod.metadata.name, &pod.metadata.namespace);
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        let metadata = json!({"name": name, "namespace": namespace});
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata});
        let argv = self.kubectl.argv(&["create", "--raw", &path, "--filename=-"]);
        self.kubectl.shell.feed(&argv, &eviction.to_string()).await.map(drop)
    }
}
