//! Where DeepEP is, and why an installed one cannot run.

use fabprov_fleet::target::Target;
use fabprov_host::facts::health::{Generation, Locations, Software};
use fabprov_host::system::files::HostPath;

use super::version::version;
use crate::results::{Code, Finding, Subject};

const OLDEST_NVSHMEM: &str = "3.3.9";
const NEW_QUEUE_LAYOUT: &str = "3.5.19";

/// From `[suites.deepep]`.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub python: Option<&'a HostPath>,
    /// Of the checkout.
    pub path: Option<&'a HostPath>,
    /// Of torch's rendezvous.
    pub port: u16,
}

impl Site<'_> {
    pub fn on(self, target: &Target) -> Locations {
        let known = || target.python.as_ref()?.to_str()?.to_owned().try_into().ok();
        Locations { python: self.python.cloned().or_else(known), checkout: self.path.cloned() }
    }
}

/// Why the installed DeepEP V2 cannot run. It compiles its kernels each time they are first used.
pub fn v2_faults(host: &str, software: &Software) -> Vec<Finding> {
    let generation = software.checkout.as_ref().map(|it| it.generation).unwrap_or_default();
    let (oldest_nccl, oldest_toolkit) = match generation {
        Generation::V1 => return Vec::new(),
        Generation::V2_1 => ("2.30.4", "12.3"),
        Generation::V2_5 => ("2.32.3", "13.1"),
    };
    let mut faults = Vec::new();
    let mut report = |code, has: String, oldest: &str| {
        let evidence = format!("{has}, but DeepEP {} needs {oldest} or later", generation.name());
        faults.push(Finding::new(code, Subject::host(host), evidence));
    };
    match software.nccl().map(|nccl| nccl.version.as_deref()) {
        None => report(Code::DEEPEP_NCCL_VERSION, "it has no NCCL wheel".into(), oldest_nccl),
        Some(Some(nccl)) if version(nccl) < version(oldest_nccl) => {
            report(Code::DEEPEP_NCCL_VERSION, format!("NCCL is {nccl}"), oldest_nccl);
        }
        Some(_) => {}
    }
    match software.toolkit.as_deref() {
        None => report(Code::DEEPEP_TOOLKIT, "no nvcc was found".into(), oldest_toolkit),
        Some(nvcc) if version(nvcc) < version(oldest_toolkit) => {
            report(Code::DEEPEP_TOOLKIT, format!("nvcc is {nvcc}"), oldest_toolkit);
        }
        Some(_) => {}
    }
    faults
}

/// Why the installed DeepEP V1 cannot work between nodes.
pub fn between_nodes(host: &str, software: &Software) -> Option<Finding> {
    let checkout = software.checkout.as_ref()?;
    let finding = |code, evidence: String| Some(Finding::new(code, Subject::host(host), evidence));
    if checkout.built_with_nvshmem == Some(false) {
        let evidence = format!("the build in {} links no NVSHMEM", checkout.folder.display());
        return finding(Code::DEEPEP_NO_NVSHMEM, evidence);
    }
    let knows_new_layout = checkout.knows_new_queue_layout?;
    let nvshmem = software.nvshmem()?.version.as_ref()?;
    let deepep = software.installed()?.deepep.as_ref()?;
    let evidence = if version(nvshmem) >= version(NEW_QUEUE_LAYOUT) && !knows_new_layout {
        format!("NVSHMEM {nvshmem} lays out its queue pairs in a way that DeepEP {deepep} lacks")
    } else if version(nvshmem) < version(OLDEST_NVSHMEM) && version(deepep) >= version("1.2") {
        // Releases before that came with a patch for an older NVSHMEM.
        format!("NVSHMEM is {nvshmem}, but DeepEP {deepep} needs {OLDEST_NVSHMEM} or later")
    } else {
        return None;
    };
    finding(Code::NVSHMEM_VERSION, evidence)
}
