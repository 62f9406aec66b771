//! IMEX, on systems whose NVLink spans hosts.

use crate::results::{Assessment, Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    IMEX_INCOMPLETE "imex-incomplete" Failure
        "GPUs of different hosts cannot share memory, so NCCL fails or leaves NVLink"
        "list every peer in /etc/nvidia-imex/nodes_config.cfg, and restart nvidia-imex when idle"
    IMEX_NOT_RUNNING "imex-not-running" Warning
        "it is started for each job, or was never set up; NVLink between hosts works only while it runs"
        "nothing, if Slurm or a ComputeDomain starts it; else list the peers in /etc/nvidia-imex/nodes_config.cfg and enable nvidia-imex"
}

pub const CHECK: Check = Check { name: "imex", judge: Judge::Fleet(check) };

fn check(hosts: &[Host]) -> Vec<Assessment> {
    // Where it is started for each job, it runs on the hosts that have one.
    let idle: Vec<_> = hosts.iter().filter(|host| !has_a_job(host)).collect();
    let running = idle.iter().filter(|host| imex_runs(host)).count();
    let is_usual = 2 * running > idle.len();
    hosts.iter().map(|host| Assessment::of(|found| judge(host, is_usual, found))).collect()
}

fn has_a_job(host: &Host) -> bool {
    host.readable_gpus().any(|(_, gpu)| !gpu.processes.is_empty())
}

fn imex_runs(host: &Host) -> bool {
    host.machine().is_ok_and(|it| matches!(&it.imex, Some(Ok(imex)) if imex.nodes > 0))
}

/// `is_usual` says that it runs on most hosts that are idle.
fn judge(host: &Host, is_usual: bool, found: &mut Vec<Finding>) -> Judged {
    if !host.node.spans_nvlink() {
        return Gap::not_applicable("its NVLink stays within the host");
    }
    host.status(0)?;
    if host.nvlink_domain().is_none() {
        return Gap::not_applicable("its GPUs are in no NVLink domain");
    }
    let machine = host.machine()?;
    let incomplete = |evidence: &str| host.finding(Code::IMEX_INCOMPLETE, evidence);
    let is_left_to_jobs = match &machine.imex {
        None => !machine.is_container,
        Some(imex) => imex.as_ref().is_ok_and(|imex| imex.nodes == 0 && !imex.is_enabled),
    };
    if is_left_to_jobs && !is_usual {
        found.push(host.finding(Code::IMEX_NOT_RUNNING, "no IMEX daemon runs, or starts at boot"));
        return Gap::not_applicable("IMEX is left to each job");
    }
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
            if marks.contains('V') {
                found.push(incomplete(&evidence).fix("give every node the same driver"));
            } else if !evidence.is_empty() {
                found.push(incomplete(&evidence));
            }
        }
    }
    if !host.login()?.imex_channel_is_writable {
        found.push(
            incomplete("the login may write to no channel in /dev/nvidia-caps-imex-channels")
                .cause("sharing memory then fails with CUDA error 800")
                .fix("make channel0 there with mknod, and let the jobs' accounts write to it"),
        );
    }
    Ok(())
}
