//! The host's own settings for NCCL.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::system::read_value;
use crate::system::text::is_variable_name;

/// NCCL reads this one if `NCCL_TOPO_FILE` is unset.
pub const DEFAULT_TOPOLOGY: &str = "/var/run/nvidia-topologyd/virtualTopology.xml";

/// As NCCL ranks them: the environment, the user's file, then the system's.
pub fn read(root: &Path, home: &Path, env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let own = env.get("NCCL_CONF_FILE").map_or(home.join(".nccl.conf"), PathBuf::from);
    let files = [Path::new("etc/nccl.conf"), own.strip_prefix("/").unwrap_or(&own)];
    let texts = files.into_iter().filter_map(|file| read_value(root.join(file)));
    let mut settings: BTreeMap<_, _> = texts.flat_map(|text| parse(&text)).collect();
    settings.extend(env.clone().into_iter().filter(|(name, _)| is_setting(name)));
    settings.retain(|_, value| !value.is_empty());
    settings
}

/// Lines of `NAME=VALUE`. Of a name that is repeated, the first counts.
pub fn parse(text: &str) -> BTreeMap<String, String> {
    let lines = text.lines().rev().map(|line| line.trim().trim_start_matches("export "));
    let pairs = lines.filter_map(|line| line.split_once('=')).filter(|(name, _)| is_setting(name));
    pairs.map(|(name, value)| (name.into(), value.trim_matches(['"', '\'']).into())).collect()
}

fn is_setting(name: &str) -> bool {
    name.starts_with("NCCL_") && is_variable_name(name)
}
