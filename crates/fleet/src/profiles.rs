//! Profiles: the hardware that a node should have, and the speeds that it should reach.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::ports::LinkLayer;
use fabprov_host::facts::{Facts, sysfs};
use fabprov_model::error::{Context, Error, Location, Result};
use fabprov_model::metric::Metric;
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

static BUNDLED: Dir = include_dir!("$CARGO_MANIFEST_DIR/profiles");

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The file's name without `.toml`.
    #[serde(skip)]
    pub name: String,
    /// The profile that fills in what this one leaves out.
    pub extends: Option<String>,
    /// Patterns for the driver's name of the GPU. These and `gpu_device_ids` detect the profile.
    pub gpu_models: Vec<String>,
    pub gpu_device_ids: Vec<u16>,
    /// Limits detection to that cloud's nodes that have a port of `link_layer`.
    pub cloud: Option<String>,
    /// InfiniBand by default.
    pub link_layer: Option<LinkLayer>,
    /// Limits detection to machines whose firmware gives one of these names.
    pub products: Vec<String>,
    /// Limits detection to machines that have one of these adapters.
    pub adapter_device_ids: Vec<u16>,
    pub gpus: Option<usize>,
    pub pcie_generation: Option<u32>,
    pub pcie_width: Option<u32>,
    /// How many NVLinks each GPU has.
    pub nvlinks: Option<u32>,
    /// How many fabric ports a node has.
    pub ports: Option<usize>,
    #[serde(deserialize_with = "some_positive")]
    pub port_gbps: Option<f64>,
    /// The line rate for each GPU, over one port or several. `port_gbps` outranks it.
    #[serde(deserialize_with = "some_positive")]
    pub gpu_gbps: Option<f64>,
    /// Each GPU's adapter, for hosts that don't show it. Empty when unknown.
    pub rails: Vec<String>,
    /// The GPUs of each node that the all-reduce floors hold for, where `gpus` is not set.
    pub full_node_gpus: Option<usize>,
    /// How many GPUs NVLink joins, where it reaches beyond a node.
    pub nvlink_domain_gpus: Option<usize>,
    /// For nccl-tests: the hosts' file for NCCL_TOPO_FILE, and other variables.
    pub nccl_topology: Option<String>,
    pub nccl_env: BTreeMap<String, String>,
    /// The image that holds nccl-tests, and the runtime class that it needs, on Kubernetes.
    pub kubernetes_image: Option<String>,
    pub kubernetes_runtime_class: Option<String>,
    pub floors: BTreeMap<Metric, Floor>,
    /// What the provider says to expect. Falling short of it is a warning.
    pub targets: BTreeMap<Metric, Floor>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Floor {
    #[serde(deserialize_with = "positive")]
    pub value: f64,
    pub source: String,
}

/// Refuses zero, negative numbers and NaN: any of them makes a floor that cannot fail.
pub fn positive<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        value if value.is_finite() && value > 0.0 => Ok(value),
        value => Err(serde::de::Error::custom(format!("expected a number above 0, not {value}"))),
    }
}

fn some_positive<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    positive(input).map(Some)
}

impl Profile {
    fn parse(path: &Path, text: &str) -> Result<Self> {
        let profile: Self = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count();
            Error::new(format!("bad profile: {}", error.message()))
                .hint("docs/suites.md lists a profile's keys")
                .at(Location {
                    file: path.display().to_string(),
                    line: line + 1,
                    column: before.chars().rev().take_while(|c| *c != '\n').count() + 1,
                    text: text.lines().nth(line).unwrap_or_default().to_owned(),
                })
        })?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, ..profile })
    }

    fn over(self, base: &Self) -> Self {
        fn or<T: Clone>(own: Vec<T>, base: &[T]) -> Vec<T> {
            if own.is_empty() { base.to_vec() } else { own }
        }
        Self {
            name: self.name,
            extends: base.extends.clone(),
            gpu_models: or(self.gpu_models, &base.gpu_models),
            gpu_device_ids: or(self.gpu_device_ids, &base.gpu_device_ids),
            cloud: self.cloud.or_else(|| base.cloud.clone()),
            link_layer: self.link_layer.or(base.link_layer),
            products: or(self.products, &base.products),
            adapter_device_ids: or(self.adapter_device_ids, &base.adapter_device_ids),
            gpu_gbps: self.gpu_gbps.or(base.gpu_gbps),
            gpus: self.gpus.or(base.gpus),
            pcie_generation: self.pcie_generation.or(base.pcie_generation),
            pcie_width: self.pcie_width.or(base.pcie_width),
            nvlinks: self.nvlinks.or(base.nvlinks),
            ports: self.ports.or(base.ports),
            port_gbps: self.port_gbps.or(base.port_gbps),
            rails: or(self.rails, &base.rails),
            full_node_gpus: self.full_node_gpus.or(base.full_node_gpus),
            nvlink_domain_gpus: self.nvlink_domain_gpus.or(base.nvlink_domain_gpus),
            nccl_topology: self.nccl_topology.or_else(|| base.nccl_topology.clone()),
            nccl_env: base.nccl_env.clone().into_iter().chain(self.nccl_env).collect(),
            kubernetes_image: self.kubernetes_image.or_else(|| base.kubernetes_image.clone()),
            kubernetes_runtime_class: (self.kubernetes_runtime_class)
                .or_else(|| base.kubernetes_runtime_class.clone()),
            floors: base.floors.clone().into_iter().chain(self.floors).collect(),
            targets: base.targets.clone().into_iter().chain(self.targets).collect(),
        }
    }

    fn describes(&self, gpu: &Gpu) -> bool {
        self.gpu_device_ids.contains(&gpu.device_id)
            || gpu.model.as_deref().is_some_and(|model| self.describes_model(model))
    }

    /// Kubernetes' labels have a dash for each space.
    pub fn describes_model(&self, model: &str) -> bool {
        let dashed = |text: &str| text.replace(' ', "-");
        self.gpu_models
            .iter()
            .any(|pattern| WildMatch::new(&dashed(pattern)).matches(&dashed(model)))
    }

    /// The line rate that each GPU has to itself on a full node.
    pub fn gbps_per_gpu(&self) -> Option<f64> {
        let ports_per_gpu = self.ports.zip(self.gpus).map(|(ports, gpus)| ports / gpus.max(1));
        let of_ports = self.port_gbps.map(|rate| rate * ports_per_gpu.unwrap_or(1).max(1) as f64);
        of_ports.or(self.gpu_gbps)
    }

    /// Whether the machine, apart from its GPUs, is one that the profile is for.
    fn admits(&self, facts: &Facts) -> bool {
        let layer = self.link_layer.unwrap_or(LinkLayer::InfiniBand);
        let has_layer = facts.ports.iter().any(|port| port.link_layer == layer);
        let mut adapters = facts.ports.iter().filter_map(|port| port.device_id);
        (self.cloud.is_none() || self.cloud == facts.cloud && has_layer)
            && (self.products.is_empty()
                || facts.product.as_ref().is_some_and(|name| self.products.contains(name)))
            && (self.adapter_device_ids.is_empty()
                || adapters.any(|id| self.adapter_device_ids.contains(&id)))
    }

    fn needs_a_look_at_the_machine(&self) -> bool {
        !self.products.is_empty() || !self.adapter_device_ids.is_empty()
    }

    pub fn gpus_of_full_node(&self) -> usize {
        self.gpus.or(self.full_node_gpus).unwrap_or(8).max(1)
    }

    fn is_users(&self) -> bool {
        BUNDLED.get_file(format!("{}.toml", self.name)).is_none()
    }
}

/// The profiles of one command.
#[derive(Clone, Debug, Default)]
pub struct Profiles {
    pub catalog: Catalog,
    /// Named by the user. Otherwise each host's is detected.
    pub named: Option<Profile>,
}

impl Profiles {
    pub fn of(&self, facts: &Facts) -> Option<&Profile> {
        self.named.as_ref().or_else(|| self.catalog.detect(facts))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    profiles: BTreeMap<String, Profile>,
}

impl Catalog {
    /// The bundled profiles, and those in `profiles/` beside the inventory. A file named like a
    /// bundled profile changes only the keys that it sets.
    pub fn load(inventory_dir: &Path) -> Result<Self> {
        let mut written = BTreeMap::new();
        for file in BUNDLED.files() {
            let profile = Profile::parse(file.path(), file.contents_utf8().unwrap_or_default())?;
            written.insert(profile.name.clone(), profile);
        }
        let folder = inventory_dir.join("profiles");
        for name in sysfs::names(&folder).iter().filter(|name| name.ends_with(".toml")) {
            let path = folder.join(name);
            let text = fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            let mut profile = Profile::parse(&path, &text)?;
            if let Some(bundled) = written.get(&profile.name) {
                let extends = profile.extends.take().filter(|base| *base != profile.name);
                profile = profile.over(bundled);
                profile.extends = extends.or(profile.extends);
            }
            written.insert(profile.name.clone(), profile);
        }
        let resolved =
            written.iter().map(|(name, own)| Ok((name.clone(), inherit(own, &written)?)));
        Ok(Self { profiles: resolved.collect::<Result<_>>()? })
    }

    pub fn get(&self, name: &str) -> Result<&Profile> {
        self.profiles.get(name).ok_or_else(|| unknown(name, &self.profiles))
    }

    /// The most specific profile that fits. Counts play no part, so that a node that has lost a
    /// GPU or a port is still held to its profile.
    pub fn detect(&self, facts: &Facts) -> Option<&Profile> {
        let fitting = self.profiles.values().filter(|profile| {
            facts.gpus.iter().any(|gpu| profile.describes(gpu)) && profile.admits(facts)
        });
        fitting
            .max_by_key(|it| (it.is_users(), it.cloud.is_some(), it.needs_a_look_at_the_machine()))
    }

    /// By a GPU's name alone, as a log or a scheduler gives it.
    pub fn detect_model(&self, model: &str, cloud: Option<&str>) -> Option<&Profile> {
        let fitting = self.profiles.values().filter(|profile| {
            profile.describes_model(model)
                && !profile.needs_a_look_at_the_machine()
                && (profile.cloud.is_none() || profile.cloud.as_deref() == cloud)
        });
        fitting.max_by_key(|profile| (profile.is_users(), profile.cloud.is_some()))
    }
}

fn inherit(own: &Profile, written: &BTreeMap<String, Profile>) -> Result<Profile> {
    let mut profile = own.clone();
    for _ in 0..written.len() {
        let Some(base) = &profile.extends else { return Ok(profile) };
        let base = written
            .get(base)
            .ok_or_else(|| unknown(base, written).context(format!("profile `{}`", own.name)))?;
        profile = profile.over(base);
    }
    Err(Error::new(format!("profile `{}` extends itself through others", own.name))
        .hint("remove one `extends` from the cycle"))
}

fn unknown(name: &str, profiles: &BTreeMap<String, Profile>) -> Error {
    let names: Vec<_> = profiles.keys().map(String::as_str).collect();
    Error::new(format!("unknown profile `{name}`")).hint(format!(
        "use one of {}, or add profiles/{name}.toml beside the inventory",
        names.join(", ")
    ))
}
