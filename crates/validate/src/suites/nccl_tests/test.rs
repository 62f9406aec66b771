//! What each rank runs, whoever starts it.

use std::collections::BTreeMap;
use std::path::Path;

use fabprov_fleet::profiles::Profile;
use serde::Serialize;

use super::settings::{Settings, Setup};
use crate::remote::mpirun;
use crate::topology::nccl_env_of_profile;

const PROGRAM: &str = "/opt/nccl-tests/build/all_reduce_perf";

#[derive(Clone, Serialize)]
pub struct Test {
    /// Ranks on each node, one for each GPU.
    pub gpus: usize,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The hosts' folder of the profile's topology file, which a container has to be given.
    pub topology_folder: Option<String>,
}

impl Test {
    /// For nodes that are known only through a scheduler.
    pub fn new(settings: &Settings, profile: Option<&Profile>, gpus: usize) -> Self {
        Self::with_env(settings, nccl_env_of_profile(profile), gpus)
    }

    /// `usual` is what NCCL is given unless the suite's `env` says otherwise.
    pub fn with_env(settings: &Settings, usual: BTreeMap<String, String>, gpus: usize) -> Self {
        let (least, most) = (settings.min_bytes.min(settings.max_bytes), settings.max_bytes);
        let options = format!("-b {least} -e {most} -f 2 -g 1 -c 1 -n {}", settings.iterations.0);
        let program = settings.program.as_deref().unwrap_or(PROGRAM);
        let topology = usual.get("NCCL_TOPO_FILE").cloned();
        let mut env = BTreeMap::from([("NCCL_DEBUG".to_owned(), "WARN".to_owned())]);
        env.extend(usual);
        env.extend(settings.env.clone());
        Self {
            gpus,
            command: [program].into_iter().chain(options.split(' ')).map(str::to_owned).collect(),
            env,
            topology_folder: topology
                .and_then(|file| Some(Path::new(&file).parent()?.to_str()?.into())),
        }
    }

    /// For an mpirun that is given its hosts in another way.
    pub fn mpirun_arguments(&self, nodes: usize) -> Vec<String> {
        mpirun::OPTIONS.split(' ').map(str::to_owned).chain(self.ranks(nodes)).collect()
    }

    pub fn ranks(&self, nodes: usize) -> Vec<String> {
        let options = format!("-np {} --map-by slot", nodes * self.gpus);
        let exports =
            self.env.iter().flat_map(|(name, value)| ["-x".into(), format!("{name}={value}")]);
        options.split(' ').map(str::to_owned).chain(exports).collect()
    }
}

/// How many GPUs each node should have: what the user or the profile says, else the most that any has.
pub fn expected_gpus(settings: Setup, detected: Option<&Profile>, most: Option<usize>) -> usize {
    let profile = settings.profiles.named.as_ref().or(detected);
    (settings.suite.gpus.map(|gpus| gpus.0))
        .or(profile.and_then(|profile| profile.gpus))
        .or(most.filter(|&most| most > 0))
        .unwrap_or_else(|| profile.map_or(8, Profile::gpus_of_full_node))
}
