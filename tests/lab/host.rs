//! Sets up and inspects one host, without going through fabprov.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Output;
use std::time::{Duration, Instant};

use super::script::{Script, stdout_of_success};

const BOOT_LIMIT: Duration = Duration::from_secs(600);

pub struct Host {
    pub name: String,
    pub address: String,
    script: Script,
}

impl Host {
    pub(super) fn new(script: Script, number: usize) -> Host {
        Host { name: format!("node{number}"), address: format!("192.0.2.{number}"), script }
    }

    /// Runs a `bash -e` script as root and returns its stdout, untrimmed. Panics if it fails.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        stdout_of_success(&format!("on {}: {script}", self.name), self.try_sh(script))
    }

    pub fn try_sh(&self, script: &str) -> Output {
        self.script.output(&["on", &self.name, "bash", "--norc", "-ec", script])
    }

    /// Like [`Host::sh`], but as `ssh USER@host script`, so the user's shell setup applies.
    #[track_caller]
    pub fn user_sh(&self, script: &str) -> String {
        stdout_of_success(&format!("on {}: {script}", self.name), self.try_user_sh(script))
    }

    pub fn try_user_sh(&self, script: &str) -> Output {
        self.script.output(&["login", &self.name, &format!("set -e\n{script}")])
    }

    /// Writes a file as root, making its folder if needed.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(content.as_ref()).unwrap();
        input.rewind().unwrap();
        let script = r#"mkdir -p "$(dirname "$0")" && cat >"$0""#;
        let output = self
            .script
            .command(&["on", &self.name, "sh", "-c", script, path])
            .stdin(input)
            .output();
        stdout_of_success(&format!("writing {path} on {}", self.name), output.unwrap());
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.script.stdout(&["on", &self.name, "cat", path])
    }

    /// How often the host has booted: 1 when fresh. The host has to be up.
    #[track_caller]
    pub fn boots(&self) -> usize {
        self.read("/etc/lab/boots").lines().count()
    }

    /// Waits until the host has booted `count` times and accepts logins.
    #[track_caller]
    pub fn wait_for_boots(&self, count: usize) {
        let started = Instant::now();
        while !self
            .try_user_sh(&format!("test $(wc -l </etc/lab/boots) -ge {count}"))
            .status
            .success()
        {
            assert!(started.elapsed() < BOOT_LIMIT, "{} did not reach boot {count}", self.name);
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// Waits until a root script succeeds.
    #[track_caller]
    pub fn wait_until(&self, script: &str) {
        let started = Instant::now();
        while !self.try_sh(script).status.success() {
            assert!(
                started.elapsed() < Duration::from_secs(120),
                "on {}, never: {script}",
                self.name
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Adds settings to a namespace host's sshd, and waits until it has read them.
    pub fn configure_sshd(&self, settings: &str) {
        self.write("/etc/ssh/sshd_config.d/0-test.conf", format!("{settings}\n"));
        self.sh("sshd -t; old=$(cat /run/sshd.pid); kill $old; while [ -e /run/sshd.pid ]; do sleep 0.02; done; /usr/sbin/sshd -E /var/log/sshd.log");
        self.wait_until("test -s /run/sshd.pid");
    }

    /// Ends the login user's SSH connections, as a reset from the network would.
    pub fn drop_connections(&self) {
        self.sh("for id in $(pgrep -f '^sshd: cloud'); do kill -KILL $id || true; done");
    }

    #[track_caller]
    pub fn reboot(&self) {
        let boots = self.boots();
        // The status says nothing: the host may go down before it is sent.
        self.try_sh("systemctl reboot");
        self.wait_for_boots(boots + 1);
    }

    /// Installs and loads the stand-in NVIDIA driver 570.124.06, and installs the stand-in CUDA 12.8.
    #[track_caller]
    pub fn install_gpu_stand_ins(&self) {
        self.script.stdout(&["gpu-stand-ins", &self.name]);
    }

    /// From its next boot, a namespace host has this machine's `folder` at `path`, copied on write.
    #[track_caller]
    pub fn overlay(&self, folder: &Path, path: &str) {
        self.script.stdout(&["overlay", &self.name, folder.to_str().unwrap(), path]);
    }

    /// Gives a VM the RDMA device `rxe0`, and `rxe1` if it has two rails. They survive reboots.
    #[track_caller]
    pub fn add_soft_roce(&self) {
        self.script.stdout(&["soft-roce", &self.name]);
    }

    /// How often the DeepEP stand-in has been built here.
    #[track_caller]
    pub fn deepep_builds(&self) -> usize {
        self.sh("test ! -e /var/tmp/extension-builds || cat /var/tmp/extension-builds")
            .lines()
            .count()
    }
}
