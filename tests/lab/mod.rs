//! Throwaway hosts for integration tests; `docs/testing.md` is the manual.
//!
//! This is a thin layer over the `lab` script beside it, which people use too.

// Each test binary compiles its own copy, and uses a different part.
#![allow(dead_code, unused_imports)]

mod controller;
mod faults;
pub mod gpu_node;
mod host;
mod playbooks;
mod script;
mod slurm;
mod sources;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use controller::Run;
pub use host::Host;
pub use playbooks::HEALTH_WITHOUT_GPUS;
use script::Script;

/// The login user of every host, as set in `image/settings`.
pub const USER: &str = "cloud";

/// A private network of hosts. Dropping it stops them and deletes all their files.
pub struct Lab {
    script: Script,
    controller_dir: PathBuf,
    hosts: Vec<Host>,
    /// The lab lasts until this process's stdin closes, which also happens if the test is killed.
    holder: Child,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl Lab {
    /// Starts hosts that share this machine's kernel. `None` means that the test should skip.
    pub fn hosts(count: usize) -> Option<Lab> {
        Lab::start("hosts", count, 1)
    }

    /// Like [`Lab::hosts`], but the login user has one home on all of them, as on NFS.
    pub fn hosts_with_one_home(count: usize) -> Option<Lab> {
        let lab = Lab::hosts(count)?;
        lab.script.stdout(&["share-home", "node1"]);
        lab.on_each_host(Host::reboot);
        Some(lab)
    }

    /// Boots virtual machines. `None` means that the test should skip.
    pub fn vms(count: usize) -> Option<Lab> {
        Lab::start("vms", count, 1)
    }

    /// Like [`Lab::vms`], with a second link, `ens4`, at 198.51.100.N.
    pub fn vms_with_two_rails(count: usize) -> Option<Lab> {
        Lab::start("vms", count, 2)
    }

    /// The host `nodeN`, counting from 1.
    pub fn host(&self, number: usize) -> &Host {
        &self.hosts[number - 1]
    }

    pub fn all_hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// Runs `action` on all hosts at the same time, which matters for slow VMs.
    pub fn on_each_host(&self, action: impl Fn(&Host) + Sync) {
        std::thread::scope(|scope| {
            for host in &self.hosts {
                scope.spawn(|| action(host));
            }
        });
    }

    fn start(kind: &str, count: usize, rails: usize) -> Option<Lab> {
        let script = Script::new(unused_dir());
        if !can_run(&script, kind) {
            return None;
        }
        // Emulated machines that share a core with too many others miss their own deadlines.
        static VMS: Mutex<()> = Mutex::new(());
        let _turn = (kind == "vms").then(|| VMS.lock().unwrap_or_else(PoisonError::into_inner));
        let holder = script
            .command(&["hold", kind, &count.to_string(), &rails.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Out of Ctrl-C's reach, so that it is still there to clean up.
            .process_group(0)
            .spawn()
            .expect("tests/lab/lab should start");
        let mut lab = Lab {
            controller_dir: script.dir().join("controller"),
            hosts: (1..=count).map(|number| Host::new(script.clone(), number)).collect(),
            script,
            holder,
            _turn,
        };
        let announcement = BufReader::new(lab.holder.stdout.take().unwrap()).lines().next();
        assert!(matches!(announcement, Some(Ok(line)) if line == "ready"), "the lab did not start");
        Some(lab)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.holder.wait();
    }
}

/// Under /var/tmp because hosts write their disks there, and /tmp may be memory.
fn unused_dir() -> PathBuf {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let parent = std::env::var_os("FABPROV_LAB_SCRATCH").map_or("/var/tmp".into(), PathBuf::from);
    std::iter::repeat_with(|| STARTED.fetch_add(1, Ordering::Relaxed))
        .map(|serial| parent.join(format!("fabprov-lab-{}-{serial}", std::process::id())))
        .find(|dir| !dir.exists())
        .unwrap()
}

fn can_run(script: &Script, kind: &str) -> bool {
    let check = script.output(&["check", kind]);
    if check.status.success() {
        return true;
    }
    let why = String::from_utf8_lossy(&check.stderr);
    let why = why.trim().trim_start_matches("lab: ");
    assert!(
        std::env::var("FABPROV_LAB").as_deref() != Ok("required"),
        "the lab is required, but {why}"
    );
    say_skipped(why);
    false
}

/// Unlike eprintln!, this is not captured by the test runner.
pub fn say_skipped(why: &str) {
    let _ = writeln!(std::io::stderr(), "skipped: {why}");
}
