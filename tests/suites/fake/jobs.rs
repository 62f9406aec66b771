//! STAND-IN for the programs that suites start: mpirun with nccl-tests, and DeepEP's tests.

use fabprov_protocol::{Ending, Job, JobEnd};

use super::agent::World;
use crate::logs::written::{self, AllReduce};

pub fn run(world: &World, host: usize, job: &Job, print: impl Fn(&str)) -> JobEnd {
    let has = |text: &str| job.argv.iter().any(|word| word.contains(text));
    let share = if world.hooks.slow_host == Some(host) { 0.5 } else { 1.0 };
    let log = if let Some(position) = job.argv.iter().position(|word| word == "--host") {
        let hosts: Vec<_> = job.argv[position + 1].split(',').collect();
        let slow = world.hooks.slow_host.map(|slow| format!("192.0.2.{}:8", slow + 1));
        let share = if slow.is_some_and(|slow| hosts.contains(&&*slow)) { 0.5 } else { 1.0 };
        let busbw = share * [478.0, 462.0, 365.0][hosts.len().min(3) - 1];
        AllReduce { nodes: hosts.len(), busbw, ..AllReduce::default() }.text()
    } else if has("test_intranode.py") {
        written::intranode(2, 320.0)
    } else if has("test_low_latency.py") {
        written::low_latency(0..8, if has("--disable-nvlink") { 45.0 } else { 190.0 }, true)
    } else if has("test_internode.py") {
        written::internode(2, share * 60.0)
    } else {
        String::new()
    };
    world.sent.lock().unwrap()[host] += 1 << 35;
    log.lines().for_each(print);
    JobEnd { ending: Ending::Exited(0), stderr: String::new() }
}
