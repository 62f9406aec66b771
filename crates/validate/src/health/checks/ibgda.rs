//! The two driver options that let a GPU drive an adapter by itself.

use fabprov_host::facts::Facts;
use fabprov_host::system::modules::{DWORDS, Options, satisfies, unmet};

use crate::health::Host;
use crate::{Code, Finding};

const NEEDED: [(&str, &str); 2] =
    [("NVreg_EnableStreamMemOPs", "1"), (DWORDS, "PeerMappingOverride=1;")];

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Ok(machine) = &host.machine else { return };
    let needed = Options::from(NEEDED.map(|(name, value)| (name.into(), value.into())));
    let is_configured = unmet(&needed, &machine.configured).is_empty();
    // Most hosts have no use for them.
    if !(is_configured || host.deepep_uses_nvshmem()) {
        return;
    }
    let Some(evidence) = not_live(host.facts) else { return };
    let has_gdrcopy = machine.stack.gdrdrv_loaded && machine.gdrdrv_has_node;
    let code = if has_gdrcopy { Code::IBGDA_CPU_ASSISTED } else { Code::IBGDA_OFF };
    found.push(match is_configured {
        true => host
            .finding(code, format!("{evidence}, although modprobe.d sets them"))
            .fix("run `update-initramfs -u && sync`, then reboot"),
        false => host.finding(code, evidence),
    });
}

/// What the loaded driver has instead.
fn not_live(facts: &Facts) -> Option<String> {
    facts.nvidia.driver.as_ref()?;
    let lacking = NEEDED.into_iter().filter_map(|(option, wanted)| {
        let name = option.trim_start_matches("NVreg_");
        let live = facts.nvidia.params.get(name).map_or("", String::as_str);
        (!satisfies(option, live, wanted)).then(|| format!("{name} is {live:?}, not {wanted:?}"))
    });
    let lacking: Vec<_> = lacking.collect();
    (!lacking.is_empty()).then(|| format!("in the loaded driver {}", lacking.join(", and ")))
}
