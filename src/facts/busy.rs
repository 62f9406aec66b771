//! Who is using a host. A busy host gets no disruptive step and no load test.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::Uid;

use super::sysfs;
use crate::system::files;

/// Programs that keep a GPU open without running a job, as the kernel's 15 characters name them.
const DAEMONS: [&str; 10] = [
    "nvidia-persiste",
    "nv-fabricmanage",
    "nv-hostengine",
    "nvidia-imex",
    "nvidia-powerd",
    "nvidia-gridd",
    "nvidia-smi",
    "nvidia-device-p",
    "gpu-feature-dis",
    "dcgm-exporter",
];

/// One line for each GPU process and Slurm job.
pub fn users() -> Vec<String> {
    // Open files tell even when NVML is broken, as it is after an upgrade; but only root sees
    // those of other accounts.
    let from_nvml = if Uid::effective().is_root() { Some(BTreeSet::new()) } else { ask_nvml() };
    let mut users = users_under(Path::new("/proc"), from_nvml.as_ref().unwrap_or(&BTreeSet::new()));
    users.extend(
        from_nvml.is_none().then(|| {
            "without root or a working NVML, other accounts' jobs can't be ruled out".into()
        }),
    );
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
    let devices =
        (0..nvml.device_count().unwrap_or(0)).filter_map(|index| nvml.device_by_index(index).ok());
    Some(
        devices
            .flat_map(|device| device.running_compute_processes().unwrap_or_default())
            .map(|process| process.pid)
            .collect(),
    )
}

fn users_under(proc: &Path, known_gpu_users: &BTreeSet<u32>) -> Vec<String> {
    let mut users = BTreeSet::new();
    let listed = sysfs::names(proc).into_iter().filter_map(|name| name.parse().ok());
    for pid in listed.chain(known_gpu_users.iter().copied()) {
        let process = proc.join(pid.to_string());
        let name = sysfs::text(process.join("comm")).unwrap_or_else(|| "a process".into());
        if name == "slurmstepd" {
            // Its title is `slurmstepd: [JOB.STEP]`; under cgroup v2 an idle one has none.
            let title = sysfs::text(process.join("cmdline")).unwrap_or_default();
            let job = title.split_once('[').and_then(|(_, step)| step.split(['.', ']']).next());
            users.extend(job.map(|job| format!("Slurm job {job}")));
        } else if !DAEMONS.contains(&name.as_str())
            && (known_gpu_users.contains(&pid) || has_gpu_open(&process))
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
    fn jobs_count_and_nvidia_s_daemons_do_not() {
        let proc = tempfile::tempdir().unwrap();
        for (pid, name, title, file) in [
            (1, "nvidia-persiste", "", "/dev/nvidia0"),
            (2, "python3", "", "/dev/nvidia7"),
            (3, "monitor", "", "/dev/nvidiactl"),
            (4, "slurmstepd", "slurmstepd: [81.batch]", "/dev/null"),
            (5, "slurmstepd", "/usr/sbin/slurmstepd infinity", "/dev/null"),
        ] {
            let process = proc.path().join(pid.to_string());
            std::fs::create_dir_all(process.join("fd")).unwrap();
            std::fs::write(process.join("comm"), name).unwrap();
            std::fs::write(process.join("cmdline"), title).unwrap();
            std::os::unix::fs::symlink(file, process.join("fd/3")).unwrap();
        }
        assert_eq!(
            users_under(proc.path(), &BTreeSet::new()),
            ["Slurm job 81", "python3 (pid 2) is using a GPU"]
        );
    }
}
