//! Where hosts find wheels and git repositories.

use std::fs;
use std::path::Path;

use super::Lab;

const HUB: &str = "192.0.2.254";

impl Lab {
    /// The URL of the index `pypi` (the hosts' default), `cu128` or `cu130`.
    pub fn wheel_index(&self, name: &str) -> String {
        format!("http://{HUB}/wheels/{name}")
    }

    /// Serves a folder's wheels as the index `name`, without copying them, and returns its URL.
    #[track_caller]
    pub fn serve_wheels(&self, name: &str, folder: impl AsRef<Path>) -> String {
        self.script.stdout(&["serve-wheels", name, folder.as_ref().to_str().unwrap()]);
        self.wheel_index(name)
    }

    /// Serves a folder as it is, and returns its URL.
    #[track_caller]
    pub fn serve_folder(&self, name: &str, folder: impl AsRef<Path>) -> String {
        self.serve_wheels(name, folder);
        format!("http://{HUB}/extra/{name}")
    }

    /// The URL of a path under one of the hub's own repositories, such as `apt/` or `nvidia/`.
    pub fn url(&self, path: &str) -> String {
        format!("http://{HUB}/{path}")
    }

    /// The URL of the repository `DeepEP` or `hello`.
    pub fn git_url(&self, name: &str) -> String {
        format!("git://{HUB}/{name}.git")
    }

    /// The DeepEP stand-in's last commit that has its tests in `tests/`.
    pub fn deepep_pin(&self) -> String {
        fs::read_to_string(self.script.dir().join("deepep-pin")).unwrap().trim().to_owned()
    }

    /// The servers' log, which has a line for every HTTP and git request so far.
    pub fn source_requests(&self) -> String {
        fs::read_to_string(self.script.dir().join("server.log")).unwrap()
    }
}
