//! IMEX, on systems whose NVLink spans hosts.

use fabprov_model::bench::gpu::FabricStatus;

use crate::health::Host;
use crate::{Code, Finding};

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let (Ok(machine), Some(_)) = (&host.machine, domain(host)) else { return };
    let incomplete = |evidence: &str| host.finding(Code::IMEX_INCOMPLETE, evidence);
    match &machine.imex {
        None if machine.is_container => {
            found.push(host.unknown("IMEX", "a container does not show the host's daemon"));
        }
        None => found.push(incomplete("/etc/nvidia-imex/nodes_config.cfg is missing")),
        Some(Err(why)) => found.push(host.unknown("IMEX", why)),
        Some(Ok(imex)) if imex.nodes == 0 => {
            found.push(incomplete("`nvidia-imex-ctl -N` lists no node"));
        }
        Some(Ok(imex)) => {
            let state = imex.state.as_deref().unwrap_or("not known");
            let marks = Vec::from_iter(imex.bad_marks.iter().map(String::as_str)).join(" ");
            let faults = [
                (state != "UP").then(|| format!("the domain is {state}")),
                (!imex.unready.is_empty())
                    .then(|| format!("not ready: {}", imex.unready.join(" "))),
                (!marks.is_empty()).then(|| format!("some connections are marked {marks}")),
            ];
            let evidence = Vec::from_iter(faults.into_iter().flatten()).join("; ");
            match marks.contains('V') {
                true => found.push(incomplete(&evidence).fix("give every node the same driver")),
                false => found.extend((!evidence.is_empty()).then(|| incomplete(&evidence))),
            }
        }
    }
    if host.login.as_ref().is_ok_and(|login| !login.imex_channel_is_writable) {
        found.push(
            incomplete("the login may write to no channel in /dev/nvidia-caps-imex-channels")
                .cause("sharing memory then fails with CUDA error 800")
                .fix("make channel0 there with mknod, and let the jobs' accounts write to it"),
        );
    }
}

/// The NVLink domain of a Grace Blackwell host. A board with its own switches may report one too,
/// but has no peers in it.
pub fn domain<'a>(host: &'a Host) -> Option<&'a str> {
    let mut models = host.facts.gpus.iter().filter_map(|gpu| gpu.model.as_ref());
    models.any(|model| model.starts_with("NVIDIA GB")).then_some(())?;
    host.gpus().find_map(|(_, gpu)| match &gpu.fabric {
        Some(FabricStatus::Ready(domain)) => domain.as_deref(),
        _ => None,
    })
}
