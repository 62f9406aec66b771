//! The driver's error reports in the kernel's log, by the action that NVIDIA's catalogue asks for.

use std::time::Duration;

use fabprov_host::facts::health::{Occurrence, Xid};
use fabprov_model::bench::gpu::Recovery;

use crate::results::{Code, Finding, Judged, Severity, Subject};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::symptoms::xids::classify;

codes! {
    XID_FATAL "xid-fatal" Failure
        "the driver has reported a fault of the GPU or of its links"
        "reset the GPU or reboot, and have it replaced if the Xid returns"
    XID_NOTED "xid-noted" Warning
        "usually a fault of the application"
        "look into the job that ran then; suspect the GPU if other jobs raise it too"
    GPU_INIT_FAILED "gpu-init-failed" Failure
        "the driver could not start the GPU: a hardware fault, missing GSP firmware, or too small a PCI window"
        "read the NVRM lines before it in `dmesg`, and power-cycle the host; have the GPU replaced if it returns"
    KERNEL_LOG_SHORT "kernel-log-short" NotRun
        "older messages were overwritten, and any Xid among them is lost"
        "keep a systemd journal, boot with a larger `log_buf_len`, or set `xid_window` under [suites.health]"
}

pub const CHECK: Check = Check { name: "xids", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let machine = host.machine()?;
    let has_gpus = !host.facts.gpus.is_empty();
    let log = match &machine.kernel_log {
        Ok(log) => log,
        Err(why) => {
            host.needs_gpus()?;
            found.push(host.unknown("Xids", why));
            return Ok(());
        }
    };
    let window = host.xid_window.map(|window| window.as_secs_f64());
    let since = window.map_or(0.0, |window| machine.uptime_seconds - window);
    let ago = |seconds: f64| {
        let minutes = ((machine.uptime_seconds - seconds).max(60.0) / 60.0) as u32;
        humantime::format_duration(Duration::from_secs(u64::from(minutes) * 60))
    };
    let evidence = |seen: &Occurrence| {
        let times = if seen.count > 1 { format!("{} times, last ", seen.count) } else { "".into() };
        format!("{} ({times}{} ago)", seen.last_message, ago(seen.last_at))
    };
    if let Some(begins) = log.begins.filter(|begins| has_gpus && *begins > since) {
        let evidence = format!("the kernel's log goes back only {}", ago(begins));
        found.push(host.finding(Code::KERNEL_LOG_SHORT, evidence));
    }
    let locate = |pci: &str, seen: &Occurrence| match host
        .facts
        .gpus
        .iter()
        .position(|gpu| gpu.pci.split('.').next() == Some(pci))
    {
        Some(gpu) => (host.status(gpu).ok(), Subject::gpu(host.name, gpu), evidence(seen)),
        None => (None, Subject::host(host.name), format!("{pci}: {}", evidence(seen))),
    };
    for xid in log.xids.iter().filter(|xid| xid.seen.last_at >= since) {
        let (status, subject, evidence) = locate(&xid.pci, &xid.seen);
        // NVML tells what the GPU needs now. The log tells only what it once needed.
        let needs_recovery = status.is_none_or(|it| it.recovery.is_none())
            && announced_recovery(xid).is_some_and(|it| it != Recovery::Nothing);
        found.push(classify(xid, needs_recovery, subject, evidence));
    }
    for (pci, seen) in log.init_failures.iter().filter(|(_, seen)| seen.last_at >= since) {
        let (status, subject, evidence) = locate(pci, seen);
        let finding = Finding::new(Code::GPU_INIT_FAILED, subject, evidence);
        // A GPU that NVML reads has been started since.
        found.push(if status.is_some() { finding.severity(Severity::Warning) } else { finding });
    }
    if let Some(seen) = log.switch_errors.as_ref().filter(|seen| seen.last_at >= since) {
        found.push(
            host.finding(Code::XID_FATAL, evidence(seen))
                .cause("an NVSwitch has reported a fatal error")
                .fix("reboot, and have the GPU board replaced if it returns"),
        );
    }
    Ok(())
}

/// Of `Xid 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)`.
fn announced_recovery(xid: &Xid) -> Option<Recovery> {
    let (_, action) = xid.seen.last_message.split_once(") to 0x").filter(|_| xid.number == 154)?;
    u64::from_str_radix(action.split(' ').next()?, 16).ok().map(Recovery::from)
}
