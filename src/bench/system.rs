//! A worker's system calls.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    os::fd::AsFd,
    path::Path,
};

use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::{Pid, dup2_stdout},
};

use crate::facts::sysfs;

/// Keeps standard output for outcomes, and sends what libraries print there to standard error.
pub fn take_stdout() -> io::Result<File> {
    let own = io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdout(io::stderr())?;
    Ok(own.into())
}

/// Skips exit handlers: CUDA's wait for the GPU.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(1) }
}

/// Loads a library for good, or gives the loader's reason.
pub fn load_library(name: &str) -> Result<(), String> {
    let name = CString::new(name).map_err(|cause| cause.to_string())?;
    // SAFETY: the name is terminated, and after a failure `dlerror` gives a terminated string.
    unsafe {
        if libc::dlopen(name.as_ptr(), libc::RTLD_LAZY).is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
    }
    Ok(())
}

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
