//! The settings that every test gives NCCL, so that all of them test the set-up that jobs get.

use std::collections::BTreeMap;

use fabprov_fleet::profiles::Profile;
use fabprov_host::facts::ports::Port;
use fabprov_host::facts::rails::Source;

use super::node::Node;

/// For nodes that are known only through a scheduler.
pub fn nccl_env_of_profile(profile: Option<&Profile>) -> BTreeMap<String, String> {
    let Some(profile) = profile else { return BTreeMap::new() };
    let topology = profile.nccl_topology.clone().map(|file| ("NCCL_TOPO_FILE".to_owned(), file));
    topology.into_iter().chain(profile.nccl_env.clone()).collect()
}

impl Node<'_> {
    /// The host's own settings, then what its description calls for, then its profile's.
    pub fn nccl_env(&self) -> BTreeMap<String, String> {
        let mut env = nccl_env_of_profile(self.profile);
        if !self.is_guessed && self.has_adapters() && !self.ports().any(Port::is_efa) {
            // Without the `=`, mlx5_1 would match mlx5_10 too.
            let names: Vec<_> = self.ports().map(Port::name).collect();
            env.insert("NCCL_IB_HCA".into(), format!("={}", names.join(",")));
        }
        if let Some(Source::TopologyFile(path)) = &self.facts.layout.source {
            env.insert("NCCL_TOPO_FILE".into(), path.display().to_string());
        }
        env.extend(self.facts.nccl.clone());
        env
    }
}
