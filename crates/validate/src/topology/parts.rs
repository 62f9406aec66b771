//! Names the GPUs and rails that a host has lost.

use fabprov_host::facts::Facts;
use fabprov_model::stat::mode;

use super::node::{Machine, Wanted};
use super::wiring::{Wiring, identity};
use crate::results::{Code, Finding, Gap, Judged, Subject};

/// What most hosts with the same GPU have.
pub struct Majority<'a> {
    pub hosts: usize,
    pub gpus: usize,
    pub rails: usize,
    /// One of them, if this host has no part that it lacks.
    pub whole: Option<(&'a Facts, &'a Wiring<'a>)>,
}

/// With who says so.
pub fn expected_gpus(machine: &Machine, majority: &Majority) -> (usize, String) {
    let count = machine.facts.gpus.len();
    if let Some((gpus, name)) = machine.profile.and_then(|it| Some((it.gpus?, &it.name))) {
        return (gpus, format!("profile {name} has {gpus}"));
    }
    if count < majority.gpus {
        return (majority.gpus, format!("other hosts have {}", majority.gpus));
    }
    // A VM that is given a share of a board is not shown all of its switches.
    if machine.facts.nvswitches >= 4 && count < 8 {
        return (8, format!("a board with {} NVSwitches has 8", machine.facts.nvswitches));
    }
    if is_on_a_board(machine) && count > 0 {
        return (count.next_power_of_two(), "this model comes in 1, 2, 4 or 8".into());
    }
    (count, String::new())
}

fn is_on_a_board(machine: &Machine) -> bool {
    machine.profile.is_some_and(|profile| profile.nvlinks.is_some())
}

pub fn count_gpus(machine: &Machine, majority: &Majority, found: &mut Vec<Finding>) -> Judged {
    let (gpus, host) = (&machine.facts.gpus, Subject::host(machine.name));
    let (expected, by) = expected_gpus(machine, majority);
    if gpus.len() < expected {
        let whole = majority.whole.iter().flat_map(|(facts, _)| facts.gpus.iter().enumerate());
        let lost = whole.filter(|(_, gpu)| gpus.iter().all(|own| own.pci != gpu.pci));
        let lost: Vec<_> =
            lost.map(|(number, gpu)| format!("GPU {number} at {}", gpu.pci)).collect();
        let mut evidence = format!("{} GPUs on the PCI bus; {by}", gpus.len());
        if !lost.is_empty() && !gpus.is_empty() {
            evidence += &format!("; missing: {}", lost.join(", "));
        }
        found.push(Finding::new(Code::GPU_MISSING, host, evidence));
        return Ok(());
    }
    let Some(first) = gpus.first() else {
        found.push(Finding::new(Code::NO_GPU, host, "no NVIDIA GPU is on the PCI bus"));
        return Ok(());
    };
    match machine.profile {
        Some(profile) if profile.gpus.is_some() || is_on_a_board(machine) => Ok(()),
        Some(_) => Gap::not_applicable("a machine takes any number of these cards"),
        None => {
            let model = first.model.clone().unwrap_or(format!("device {:#06x}", first.device_id));
            let evidence =
                format!("no profile fits {model}, so nothing says how many it should have");
            found.push(Finding::new(Code::NO_PROFILE, host, evidence));
            Ok(())
        }
    }
}

pub fn count_rails(
    machine: &Machine,
    wiring: &Wiring,
    majority: &Majority,
    wanted: Wanted,
    found: &mut Vec<Finding>,
) -> Judged {
    let (host, count) = (Subject::host(machine.name), wiring.rails.len());
    let missing =
        |subject, evidence: &str| Finding::new(Code::RDMA_PORT_MISSING, subject, evidence);
    for name in &wiring.absent {
        found
            .push(missing(Subject::port(machine.name, name), "it is not in /sys/class/infiniband"));
    }
    if !wanted.ports.is_empty() || !found.is_empty() {
        return Ok(());
    }
    if !wiring.is_named && count > 0 {
        found.extend(lost_beside_the_majority(machine, majority));
        if found.is_empty() {
            found.extend(
                lost_beside_its_other_gpus(machine, wiring).map(|it| missing(host.clone(), &it)),
            );
        }
    }
    let of_profile =
        machine.profile.and_then(|it| Some((it.ports?, format!("profile {} has", it.name))));
    let (expected, by) = of_profile.unwrap_or((majority.rails, "other hosts have".into()));
    // With its GPU gone, a port that is still there may not be known for a rail.
    let has_all_gpus = machine.facts.gpus.len() >= expected_gpus(machine, majority).0;
    let is_short = count < expected && (has_all_gpus || machine.facts.ports.len() < expected);
    if found.is_empty() && is_short {
        found.push(missing(host.clone(), &format!("{count} fabric ports; {by} {expected}")));
    }
    if count > 0 || !found.is_empty() {
        return Ok(());
    }
    let has_no_adapter = machine.facts.ports.is_empty() && machine.facts.idle_adapters.is_empty();
    if has_no_adapter && machine.profile.is_some() && !is_on_a_board(machine) {
        return Gap::not_applicable(
            "it has no RDMA adapter, and a machine with these cards needs none",
        );
    }
    found.push(Finding::new(Code::NO_RDMA_PORT, host, "/sys/class/infiniband lists no port"));
    Ok(())
}

fn lost_beside_the_majority(machine: &Machine, majority: &Majority) -> Vec<Finding> {
    let Some((_, whole)) = majority.whole.filter(|_| majority.hosts > 1) else { return Vec::new() };
    let ports = &machine.facts.ports;
    let lost = whole
        .rails
        .iter()
        .filter(|(port, _)| ports.iter().all(|it| identity(it) != identity(port)));
    let describe = |(port, gpus): &(&fabprov_host::facts::ports::Port, Vec<usize>)| {
        let name = port.name();
        // After a boot without it, the next adapter has taken its name.
        let subject = if ports.iter().any(|own| own.is_named(&name)) {
            Subject::host(machine.name)
        } else {
            Subject::port(machine.name, &name)
        };
        let place = port.pci.as_ref().map(|pci| format!(" at {pci}")).unwrap_or_default();
        let whose =
            gpus.first().filter(|_| !whole.is_guessed).map(|gpu| format!(", for GPU {gpu}"));
        let evidence = format!(
            "other hosts have {name}{place}{}; this one does not",
            whose.unwrap_or_default()
        );
        Finding::new(Code::RDMA_PORT_MISSING, subject, evidence)
    };
    lost.map(describe).collect()
}

/// This needs no other host, so it also tells when every host has lost the same adapter.
fn lost_beside_its_other_gpus(machine: &Machine, wiring: &Wiring) -> Option<String> {
    let (gpus, rails) = (&machine.facts.gpus, &wiring.rails);
    if wiring.is_guessed {
        let lacks_one = gpus.len() >= 4
            && gpus.len().is_power_of_two()
            && (rails.len() + 1).is_multiple_of(gpus.len());
        return lacks_one.then(|| format!("{} fabric ports for {} GPUs", rails.len(), gpus.len()));
    }
    // In thousandths of a port, as GPUs may share one.
    let share = |gpu: usize| -> usize {
        let own = rails.iter().filter(|(_, served)| served.contains(&gpu));
        own.map(|(_, served)| 1000 / served.len()).sum()
    };
    let shares: Vec<_> = (0..gpus.len()).map(share).collect();
    let usual = mode(shares.iter().copied())?;
    let is_majority = 2 * shares.iter().filter(|share| **share == usual).count() > gpus.len();
    let short = gpus.iter().zip(&shares).enumerate().filter(|(_, (_, share))| **share < usual);
    let short: Vec<_> =
        short.map(|(number, (gpu, _))| format!("GPU {number} at {}", gpu.pci)).collect();
    (is_majority && !short.is_empty()).then(|| {
        let count = rails.len();
        format!(
            "{count} fabric ports; there are fewer beside {} than beside the other GPUs",
            short.join(" and ")
        )
    })
}
