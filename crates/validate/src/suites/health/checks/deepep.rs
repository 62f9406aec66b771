//! DeepEP's checkout and build, on hosts that have one.

use fabprov_host::facts::health::{Checkout, Generation, Software};

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::symptoms::deepep::{between_nodes, v2_faults};

codes! {
    PIP_MISSING "pip-missing" Warning
        "a fresh image may have no pip"
        "run `apt install python3-pip`"
    APT_LISTS_EMPTY "apt-lists-empty" Warning
        "apt does not know the current packages, so an install fails or gets 404"
        "run `apt update` first"
    DEEPEP_NOT_BUILT "deepep-not-built" Warning
        "its build failed; in pip's isolated build it finds no module named torch"
        "apply the `deepep` playbook, or run `pip install --no-build-isolation -e .` there"
    DEEPEP_HCA_UNMAPPED "deepep-hca-unmapped" Warning
        "every worker will take the same adapter: about 7 GB/s between nodes instead of 65"
        "set NVSHMEM_HCA_LIST in each worker before its Buffer is made, as the `deepep` playbook does"
    NVSHMEM_DIR_WRONG "nvshmem-dir-wrong" Warning
        "it names another user's or another Python's folder"
        "set it to what `python3 -c 'import nvidia.nvshmem as m; print(m.__path__[0])'` prints"
    NVSHMEM_LINK_MISSING "nvshmem-link-missing" Warning
        "the wheel has only the versioned name, so DeepEP's build cannot find -l:libnvshmem_host.so"
        "link libnvshmem_host.so to the versioned file"
}

pub const CHECK: Check = Check { name: "deepep", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let software = host.software()?;
    let Some(checkout) = &software.checkout else { return Gap::not_applicable("it has no DeepEP") };
    found.extend(nvshmem_folder(host, software, checkout.generation));
    if !host.read.has_deepep() {
        not_built(host, software, checkout, found);
        return Ok(());
    }
    found.extend(v2_faults(host.name, software));
    if host.deepep_uses_nvshmem()? {
        found.extend(between_nodes(host.name, software));
    }
    let script = checkout.tests.get("test_internode.py");
    if script.is_some_and(|script| !script.chooses_adapter) && host.hides_affinity()? {
        let mut evidence = "this VM hides which adapter is nearest to each GPU, \
                            and test_internode.py does not choose one"
            .to_owned();
        for name in ["NVSHMEM_HCA_LIST", "NVSHMEM_HCA_PE_MAPPING"] {
            if host.variable(name)?.is_some() {
                evidence += &format!("; {name} in the environment is the same for every worker");
            }
        }
        found.push(host.finding(Code::DEEPEP_HCA_UNMAPPED, evidence));
    }
    Ok(())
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
