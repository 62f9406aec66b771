//! Runs fabprov where a user would: on a machine that reaches the hosts, in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Lab, USER};

impl Lab {
    /// The controller's working folder and home. It starts with `lab_key` and `known_hosts`.
    pub fn dir(&self) -> &Path {
        &self.controller_dir
    }

    /// Writes a file under [`Lab::dir`], and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes `inventory.toml`: the given text, then `[ssh]`, then every host.
    pub fn inventory(&self, top_level_toml: &str) {
        let dir = self.dir().display();
        let mut text = format!(
            "{top_level_toml}\n\n[ssh]\nuser = \"{USER}\"\n\
             identity_file = \"{dir}/lab_key\"\nknown_hosts = \"{dir}/known_hosts\"\n"
        );
        for host in self.all_hosts() {
            text += &format!("\n[hosts.{}]\naddress = \"{}\"\n", host.name, host.address);
        }
        self.write("inventory.toml", text);
    }

    /// Like [`Lab::inventory`], for a scheduler's nodes: it lists no hosts.
    pub fn inventory_without_hosts(&self, top_level_toml: &str) {
        self.inventory(top_level_toml);
        let text = fs::read_to_string(self.dir().join("inventory.toml")).unwrap();
        self.write("inventory.toml", text.split("\n[hosts.").next().unwrap());
    }

    /// Starts fabprov, and kills it with SIGKILL as soon as `is_time` holds.
    #[track_caller]
    pub fn kill_fabprov_when(&self, args: &[&str], mut is_time: impl FnMut() -> bool) {
        let log = fs::File::create(self.dir().join("killed.log")).unwrap();
        let mut fabprov = self.command(args);
        fabprov.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut fabprov = fabprov.spawn().unwrap();
        while !is_time() {
            assert!(
                fabprov.try_wait().unwrap().is_none(),
                "it ended first:\n{}",
                self.sh("cat killed.log")
            );
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        fabprov.kill().and_then(|()| fabprov.wait()).unwrap();
    }

    /// The built fabprov, ready to run. The child's process id is fabprov's own, so it can be signalled.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_fabprov"));
        command.args(args);
        command
    }

    /// Any program of this machine, set up as [`Lab::command`] is.
    pub fn program(&self, program: &str) -> Command {
        let mut command = self.script.command(&["run", program]);
        command
            .env_clear()
            .env("FABPROV_LAB_DIR", self.script.dir())
            .env(
                "PATH",
                format!(
                    "{}/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                    self.dir().display()
                ),
            )
            .env("HOME", self.dir())
            .current_dir(self.dir());
        command
    }

    /// Runs fabprov to its end.
    #[track_caller]
    pub fn fabprov(&self, args: &[&str]) -> Run {
        self.command(args).output().unwrap().into()
    }

    /// Runs a shell script as the controller, and returns its stdout.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        super::script::stdout_of_success(
            script,
            self.program("sh").args(["-ec", script]).output().unwrap(),
        )
    }
}

impl From<std::process::Output> for Run {
    #[track_caller]
    fn from(output: std::process::Output) -> Run {
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let Some(code) = output.status.code() else {
            panic!("fabprov ended with {}\n{stderr}", output.status)
        };
        Run { code, stdout, stderr }
    }
}

/// A finished run of fabprov.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Run {
        assert!(self.code == code, "expected exit {code}, got {self}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not JSON ({error}): {self}"),
        }
    }
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "exit {}\n--- stdout\n{}\n--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}
