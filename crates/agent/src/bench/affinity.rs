//! Which CPUs a worker runs on.

use std::path::Path;

use fabprov_host::facts::sysfs;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

/// Moves this thread to the CPUs nearest a PCI device. Memory that it touches first is then local
/// too. It stays where it is if the host hides its topology or allows none of those CPUs.
pub fn pin_near(device: &Path) {
    let this_thread = Pid::from_raw(0);
    let Some(list) = sysfs::text(device.join("local_cpulist")) else { return };
    let Ok(allowed) = sched_getaffinity(this_thread) else { return };
    let mut near = CpuSet::new();
    for cpu in cpus(&list).filter(|cpu| allowed.is_set(*cpu) == Ok(true)) {
        let _ = near.set(cpu);
    }
    let _ = sched_setaffinity(this_thread, &near);
}

fn cpus(list: &str) -> impl Iterator<Item = usize> {
    let ranges = list.split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse::<usize>().ok()?.min(CpuSet::count()))
    });
    ranges.flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cpu_list_has_ranges_and_single_cpus() {
        assert_eq!(super::cpus("0-2,8,10-11").collect::<Vec<_>>(), [0, 1, 2, 8, 10, 11]);
    }
}
