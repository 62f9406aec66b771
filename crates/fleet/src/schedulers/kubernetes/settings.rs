//! The inventory's `[kubernetes]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::config::Text;
use crate::config::{Interval, Within};
use crate::schedulers::Nodes;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub nodes: Option<Nodes>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<Text>,
    pub namespace: Option<Text>,
    pub image: Option<Text>,
    /// For the pods through which nodes are reached. It needs `sh` and `nsenter`.
    pub agent_image: Option<Text>,
    pub image_pull_secret: Option<Text>,
    pub node_selector: BTreeMap<String, String>,
    /// The keys of taints.
    pub tolerations: Vec<Text>,
    pub runtime_class: Option<Text>,
    pub rdma_resource: Option<Text>,
    pub rdma_devices: Option<Within<0, 1000>>,
    pub memory: Option<Text>,
    /// How long a pod may be stuck before the job is given up.
    pub patience: Option<Interval>,
}

impl Settings {
    /// Resolves `kubeconfig` against the inventory's folder.
    pub fn beside(self, folder: &Path) -> Self {
        let kubeconfig = self.kubeconfig.map(|path| match path.strip_prefix("~") {
            Ok(rest) => fabprov_host::system::home().join(rest),
            Err(_) => folder.join(path),
        });
        Self { kubeconfig, ..self }
    }
}
