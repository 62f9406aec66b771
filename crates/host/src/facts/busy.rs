//! Who is using a host. A busy host gets no disruptive step and no load test.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use wildmatch::WildMatch;

use super::sysfs;
use crate::system::files;

/// Programs that keep a GPU open without running a job, by name or by path. Datadog's are called
/// `agent` and `system-probe`, so only their path tells them from a job.
const DAEMONS: &[&str] = &[
    "nvidia-persistenced",
    "nv-fabricmanager",
    "nv-hostengine",
    "nvidia-imex",
    "nvidia-powerd",
    "nvidia-gridd",
    "nvidia-smi",
    "nvidia-device-plugin",
    "gpu-feature-discovery",
    "dcgm-exporter",
    "nvsm",
    "nvsm_*",
    "nvsm-*",
    "gpud",
    "/opt/datadog-agent/*",
    "/opt/datadog-packages/*",
];
/// The kernel cuts a process's name to this many bytes.
const NAME_LENGTH: usize = 15;

/// One line for each GPU process and Slurm job. `ignore` adds to the known daemons.
pub fn users(ignore: &[String]) -> Vec<String> {
    // Open files tell even when NVML is broken, as it is after an upgrade; but only root sees
    // those of other accounts.
    let from_nvml = if Uid::effective().is_root() { Some(BTreeSet::new()) } else { ask_nvml() };
    let mut users =
        users_under(Path::new("/proc"), from_nvml.as_ref().unwrap_or(&BTreeSet::new()), ignore);
    if from_nvml.is_none() {
        users
            .push("without root or a working NVML, other accounts' jobs can't be ruled out".into());
    }
    users
}

/// `None` if it fails, as it does after an upgrade, or hangs, as on a GPU that has fallen off the bus.
fn ask_nvml() -> Option<BTreeSet<u32>> {
    let (sender, answer) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(nvml_processes()));
    answer.recv_timeout(std::time::Duration::from_secs(30)).ok()?
}

fn nvml_processes() -> Option<BTreeSet<u32>> {
    if !Path::new("/dev/nvidiactl").exists() {
        return Some(BTreeSet::new());
    }
    let nvml = nvml_wrapper::Nvml::init().ok()?;
    let mut pids = BTreeSet::new();
    for index in 0..nvml.device_count().ok()? {
        let processes = nvml.device_by_index(index).ok()?.running_compute_processes().ok()?;
        pids.extend(processes.iter().map(|process| process.pid));
    }
    Some(pids)
}

/// A pattern with a `/` is for the program's path, and any other for its name.
fn is_daemon(process: &Path, name: &str, ignore: &[String]) -> bool {
    // Only root can read another account's link, and the first argument is the next best.
    let path = process.join("exe").read_link().unwrap_or_else(|_| {
        let arguments = sysfs::text(process.join("cmdline")).unwrap_or_default();
        arguments.split('\0').next().unwrap_or_default().into()
    });
    let mut patterns = DAEMONS.iter().copied().chain(ignore.iter().map(String::as_str));
    patterns.any(|pattern| {
        let matches = |text: &str| WildMatch::new(pattern).matches(text);
        if pattern.contains('/') {
            return matches(&path.to_string_lossy());
        }
        let was_cut = name.len() == NAME_LENGTH && pattern.starts_with(name);
        was_cut || matches(name) || matches(&files::name_of(&path))
    })
}

/// A slurmstepd's title is `slurmstepd: [JOB.STEP]`; under cgroup v2 an idle one has none.
fn job_of(process: &Path) -> Option<String> {
    let title = sysfs::text(process.join("cmdline"))?;
    Some(title.strip_prefix("slurmstepd")?.split_once('[')?.1.split(['.', ']']).next()?.into())
}

/// The job in which this program runs, if srun started it.
fn own_job(proc: &Path) -> Option<String> {
    let parent = |process: &PathBuf| {
        let status = sysfs::text(process.join("status"))?;
        Some(proc.join(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim()))
    };
    std::iter::successors(Some(proc.join("self")), parent).find_map(|process| job_of(&process))
}

fn users_under(proc: &Path, known_gpu_users: &BTreeSet<u32>, ignore: &[String]) -> Vec<String> {
    let (mut users, own_job) = (BTreeSet::new(), own_job(proc));
    let listed = sysfs::names(proc).into_iter().filter_map(|name| name.parse().ok());
    for pid in listed.chain(known_gpu_users.iter().copied()) {
        let process = proc.join(pid.to_string());
        let name = sysfs::text(process.join("comm")).unwrap_or_else(|| "a process".into());
        if name == "slurmstepd" {
            let job = job_of(&process).filter(|job| Some(job) != own_job.as_ref());
            users.extend(job.map(|job| format!("Slurm job {job}")));
        } else if (known_gpu_users.contains(&pid) || has_gpu_open(&process))
            && !is_daemon(&process, &name, ignore)
        {
            users.insert(format!("{name} (pid {pid}) is using a GPU"));
        }
    }
    users.into_iter().collect()
}

fn has_gpu_open(process: &Path) -> bool {
    let is_gpu = |file: &Path| {
        file.to_str()
            .and_then(|file| file.strip_prefix("/dev/nvidia"))
            .is_some_and(|index| index.parse::<u32>().is_ok())
    };
    files::list(process.join("fd")).iter().any(|fd| fd.read_link().is_ok_and(|file| is_gpu(&file)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_count_and_monitoring_daemons_do_not() {
        let proc = tempfile::tempdir().unwrap();
        for (pid, name, title, file) in [
            (1, "nvidia-persiste", "", "/dev/nvidia0"),
            (2, "python3", "", "/dev/nvidia7"),
            (3, "monitor", "", "/dev/nvidiactl"),
            (4, "slurmstepd", "slurmstepd: [81.batch]", "/dev/null"),
            (5, "slurmstepd", "/usr/sbin/slurmstepd infinity", "/dev/null"),
            (6, "agent", "/opt/datadog-agent/bin/agent/agent\0run", "/dev/nvidia0"),
            (7, "agent", "/home/alice/agent\0/opt/datadog-agent/x", "/dev/nvidia0"),
            (8, "nvsm_core", "/usr/bin/nvsm_core", "/dev/nvidia0"),
            (9, "gpud", "/usr/local/bin/gpud\0run", "/dev/nvidia0"),
            (10, "site-gpu-watchd", "/usr/bin/python3\0site-gpu-watchdog", "/dev/nvidia0"),
        ] {
            let process = proc.path().join(pid.to_string());
            std::fs::create_dir_all(process.join("fd")).unwrap();
            std::fs::write(process.join("comm"), name).unwrap();
            std::fs::write(process.join("cmdline"), title).unwrap();
            std::os::unix::fs::symlink(file, process.join("fd/3")).unwrap();
        }
        assert_eq!(
            users_under(proc.path(), &BTreeSet::new(), &["site-gpu-watchdog".into()]),
            ["Slurm job 81", "agent (pid 7) is using a GPU", "python3 (pid 2) is using a GPU"]
        );
        assert_eq!(users_under(proc.path(), &BTreeSet::new(), &[]).len(), 4);
    }
}
