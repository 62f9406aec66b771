//! A GPU's PCIe link, from NVML, which sees the real one even in a VM.

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {}

pub const CHECK: Check = Check { name: "gpu-link", judge: Judge::Gpu(check) };

/// A few replays come with every link's training.
const NOTABLE_REPLAYS: u32 = 100;

/// A GPU's own maximum is capped by its slot, so only the profile can say what to expect.
fn check(host: &Host, gpu: usize, found: &mut Vec<Finding>) -> Judged {
    let status = host.status(gpu)?;
    if let Some(count) = status.pcie_replays.filter(|count| *count >= NOTABLE_REPLAYS) {
        found.push(host.at_gpu(gpu, Code::PCIE_ERRORS, format!("{count} PCIe replays")));
    }
    let Some(profile) = host.node.profile else {
        return Gap::not_applicable("no profile says what its slot should carry");
    };
    let mut judged = Gap::not_applicable("its profile sets no PCIe link, or the VM hides it");
    for (name, seen, expected) in [
        ("Gen", status.best_pcie_generation, profile.pcie_generation),
        ("x", status.pcie_width, profile.pcie_width),
    ] {
        let (Some(seen @ 1..), Some(expected)) = (seen, expected) else { continue };
        judged = Ok(());
        if seen < expected {
            let evidence = format!("PCIe {name}{seen} at best, not {name}{expected}");
            found.push(host.at_gpu(gpu, Code::GPU_PCIE_LINK, evidence));
        }
    }
    judged
}
