//! DeepEP's checkout and build, on hosts that have one.

use super::version;
use crate::{
    facts::health::{Checkout, Software},
    validate::{Code, Finding, Subject, health::Host},
};

const OLDEST_NVSHMEM: &str = "3.3.9";
const NEW_QUEUE_LAYOUT: &str = "3.5.19";

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Some(software) = host.software() else { return };
    let Some(checkout) = &software.checkout else { return };
    found.extend(nvshmem_folder(host, software));
    if !host.has_deepep() {
        return not_built(host, software, checkout, found);
    }
    if host.deepep_uses_adapters() {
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

/// Why the installed DeepEP cannot work between nodes.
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

fn nvshmem_folder(host: &Host, software: &Software) -> Option<Finding> {
    let named = software.nvshmem_dir.as_ref()?;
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
    (library != "libnvshmem_host.so").then(|| {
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
