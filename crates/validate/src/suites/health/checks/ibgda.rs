//! The two driver options that let a GPU drive an adapter by itself.

use fabprov_host::facts::Facts;
use fabprov_host::system::modules::{DWORDS, Options, satisfies, unmet};

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    IBGDA_OFF "ibgda-off" Failure
        "the GPU may not map the adapter's doorbells, so IBGDA fails with CUDA error 800"
        "apply the `deepep` playbook, which sets the options, rebuilds the initramfs and reboots"
    IBGDA_CPU_ASSISTED "ibgda-cpu-assisted" Warning
        "without these driver options IBGDA goes through GDRCopy and the CPU, which is slower"
        "apply the `deepep` playbook, which sets the options, rebuilds the initramfs and reboots"
}

pub const CHECK: Check = Check { name: "ibgda", judge: Judge::Host(check) };

const NEEDED: [(&str, &str); 2] =
    [("NVreg_EnableStreamMemOPs", "1"), (DWORDS, "PeerMappingOverride=1;")];

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let machine = host.machine()?;
    let needed = Options::from(NEEDED.map(|(name, value)| (name.into(), value.into())));
    let is_configured = unmet(&needed, &machine.configured).is_empty();
    if !(is_configured || host.deepep_uses_nvshmem()?) {
        return Gap::not_applicable("nothing on it uses IBGDA");
    }
    if host.facts.nvidia.driver.is_none() {
        return Gap::not_run("no driver is loaded");
    }
    let Some(evidence) = not_live(host.facts) else { return Ok(()) };
    let has_gdrcopy = machine.stack.gdrdrv_loaded && machine.gdrdrv_has_node;
    let code = if has_gdrcopy { Code::IBGDA_CPU_ASSISTED } else { Code::IBGDA_OFF };
    if is_configured {
        let finding = host.finding(code, format!("{evidence}, although modprobe.d sets them"));
        found.push(finding.fix("run `update-initramfs -u && sync`, then reboot"));
    } else {
        found.push(host.finding(code, evidence));
    }
    Ok(())
}

/// What the loaded driver has instead.
fn not_live(facts: &Facts) -> Option<String> {
    let lacking = NEEDED.into_iter().filter_map(|(option, wanted)| {
        let name = option.trim_start_matches("NVreg_");
        let live = facts.nvidia.params.get(name).map_or("", String::as_str);
        (!satisfies(option, live, wanted)).then(|| format!("{name} is {live:?}, not {wanted:?}"))
    });
    let lacking: Vec<_> = lacking.collect();
    (!lacking.is_empty()).then(|| format!("in the loaded driver {}", lacking.join(", and ")))
}
