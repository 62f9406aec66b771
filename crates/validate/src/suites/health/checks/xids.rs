//! The driver's error reports in the kernel's log, by the action that NVIDIA's catalogue asks for.

use std::time::Duration;

use fabprov_host::facts::health::Occurrence;

use crate::results::{Code, Finding, Judged, Subject};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    XID_FATAL "xid-fatal" Failure
        "the driver has reported a fault of the GPU or of its links"
        "reset the GPU or reboot, and have it replaced if the Xid returns"
    XID_NOTED "xid-noted" Warning
        "usually a fault of the application"
        "look into the job that ran then; suspect the GPU if other jobs raise it too"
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
    for xid in log.xids.iter().filter(|xid| xid.seen.last_at >= since) {
        let is_its = |pci: &str| pci.split('.').next() == Some(&xid.pci);
        let (subject, evidence) = match host.facts.gpus.iter().position(|gpu| is_its(&gpu.pci)) {
            Some(gpu) => (Subject::gpu(host.name, gpu), evidence(&xid.seen)),
            None => (Subject::host(host.name), format!("{}: {}", xid.pci, evidence(&xid.seen))),
        };
        found.push(classify(xid.number, subject, evidence));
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

fn classify(xid: u32, subject: Subject, evidence: String) -> Finding {
    let (code, cause) = match xid {
        13 | 31 | 43 => (Code::XID_NOTED, "usually a fault of the application"),
        45 => (Code::XID_NOTED, "a job was torn down, after another error or a kill"),
        94 => (Code::XID_NOTED, "a memory error that was contained to one job"),
        63 | 92 => (Code::XID_NOTED, "weak GPU memory; the errors were corrected"),
        121 | 137 => (Code::XID_NOTED, "an error on a link, which went on working"),
        154 => (Code::XID_NOTED, "the driver announces the recovery that another Xid needs"),
        48 | 64 | 95 | 140 => (Code::XID_FATAL, "an uncorrectable error in GPU memory"),
        74 | 136 | 144..=150 | 155 => (Code::XID_FATAL, "an NVLink fault"),
        119 | 120 => (Code::XID_FATAL, "the GPU's system processor stopped answering"),
        46 | 62 | 109 | 110 | 143 | 156 | 158 => (Code::XID_FATAL, "the GPU needs a reset"),
        79 => {
            return Finding::new(Code::XID_FATAL, subject, evidence)
                .cause("the GPU has fallen off the PCI bus")
                .fix("power-cycle the host, and have it replaced if that happens again");
        }
        _ => (Code::XID_NOTED, "see this number in NVIDIA's Xid catalogue"),
    };
    Finding::new(code, subject, evidence).cause(cause)
}
