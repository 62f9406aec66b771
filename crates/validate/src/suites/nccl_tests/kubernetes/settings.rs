//! The inventory's `[kubernetes]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::suites::nccl_tests::nodes::Nodes;
use crate::suites::nccl_tests::settings::Text;
use crate::values::{Time, Within};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(in crate::suites::nccl_tests) nodes: Option<Nodes>,
    pub(super) kubeconfig: Option<PathBuf>,
    pub(super) context: Option<Text>,
    pub(super) namespace: Option<Text>,
    pub(super) image: Option<Text>,
    pub(super) image_pull_secret: Option<Text>,
    pub(super) node_selector: BTreeMap<String, String>,
    /// The keys of taints.
    pub(super) tolerations: Vec<Text>,
    pub(super) runtime_class: Option<Text>,
    pub(super) rdma_resource: Option<Text>,
    pub(super) rdma_devices: Option<Within<0, 1000>>,
    pub(super) memory: Option<Text>,
    /// How long a pod may be stuck before the job is given up.
    pub(super) patience: Option<Time>,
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
