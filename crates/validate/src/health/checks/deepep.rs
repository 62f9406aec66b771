//! DeepEP's checkout and build, on hosts that have one.

use fabprov_host::facts::health::{Checkout, Generation, Software};

use super::version;
use crate::health::Host;
use crate::{Code, Finding, Subject};

const OLDEST_NVSHMEM: &str = "3.3.9";
const NEW_QUEUE_LAYOUT: &str = "3.5.19";

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Some(software) = host.software() else { return };
    let Some(checkout) = &software.checkout else { return };
    found.extend(nvshmem_folder(host, software, checkout.generation));
    if !host.has_deepep() {
        return not_built(host, software, checkout, found);
    }
    found.extend(v2_faults(host.name, software));
    if host.deepep_uses_nvshmem() {
        found.extend(between_nodes(host.name, software));
    }
    let script = checkout.tests.get("test_internode.py");
    if script.is_some_and(|script| !script.chooses_adapter) && host.hides_affinity() {
        let mut evidence = "this VM hides which adapter is nearest to each GPU, \
                            and test_internode.py does not choose one"
            .to_owned();
        for name in ["NVSHMEM_HCA_LIST", "NVSHMEM_HCA_PE_MAPPING"] {
            if host.variable(name).is_some() {
                evidence += &format!("; {name} in the environment is the same for every worker");
            }
        }
        found.push(host.finding(Code::DEEPEP_HCA_UNMAPPED, evidence));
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

/// V2.1 still builds with NVSHMEM, and finds its versioned library. V2.5 has no use for it.
fn nvshmem_folder(host: &Host, software: &Software, generation: Generation) -> Option<Finding> {
    let named = software.nvshmem_dir.as_ref().filter(|_| generation != Generation::V2_5)?;
    let folder = named.folder.display();
    let Some(library) = named.libraries.first() else {
        let evidence = format!("NVSHMEM_DIR is {folder}, which has no lib/libnvshmem_host.so*");
        let finding = host.finding(Code::NVSHMEM_DIR_WRONG, evidence);
        let wheel = software.installed().and_then(|installed| installed.nvshmem_wheel.as_ref());
        return Some(match wheel {
            Some(wheel) => finding.fix(format!("set it to {}", wheel.folder.display())),
            None => finding,
        });
    };
    // Sorted, the plain name comes first.
    (generation == Generation::V1 && library != "libnvshmem_host.so").then(|| {
        host.finding(Code::NVSHMEM_LINK_MISSING, format!("{folder}/lib has only {library}"))
            .fix(format!("in that folder, run `ln -s {library} libnvshmem_host.so`"))
    })
}

fn not_built(host: &Host, software: &Software, checkout: &Checkout, found: &mut Vec<Finding>) {
    let Some(installed) = software.installed() else { return };
    let python = installed.executable.display();
    let evidence = format!("{} is not installed in {python}", checkout.folder.display());
    let finding = host.finding(Code::DEEPEP_NOT_BUILT, evidence);
    found.push(match (&installed.torch, &software.toolkit) {
        (None, _) => finding
            .cause("its build needs torch, which is not installed either")
            .fix("apply the `deepep` playbook, or name the right `python` under [suites.deepep]"),
        (_, None) => finding
            .cause("its build needs the CUDA toolkit, and no nvcc was found")
            .fix("install the toolkit, and set CUDA_HOME"),
        _ => finding,
    });
    if !installed.has_pip {
        found.push(host.finding(Code::PIP_MISSING, format!("{python} has no pip")));
        if software.has_apt_lists == Some(false) {
            found.push(host.finding(Code::APT_LISTS_EMPTY, "/var/lib/apt/lists has no index"));
        }
    }
}
