//! Short ways to run a playbook, and to read what fabprov says of it.

use serde_json::Value;

use super::{Lab, Run};

/// With it `health` passes on a lab host, unless that has the file /etc/broken.
pub const HEALTH_WITHOUT_GPUS: &str = "
waivers = [{ code = 'no-gpu', reason = 'a lab host' }, { code = 'no-rdma-port', reason = 'a lab host' }]
checks.intact = { run = 'echo is it broken; test ! -e /etc/broken', fix = 'remove /etc/broken' }";

impl Lab {
    /// Makes this text the inventory's only playbook.
    pub fn playbook(&self, toml: &str) {
        self.playbook_with("", toml);
    }

    /// `inventory` is more top-level text for the inventory.
    pub fn playbook_with(&self, inventory: &str, toml: &str) {
        self.write("playbook.toml", toml);
        self.inventory(&format!("playbooks = ['playbook.toml']\n{inventory}"));
    }

    /// The bundled `deepep` playbook, with only its sources changed and no suites.
    pub fn deepep_inventory(&self, more_vars: &str) {
        let (url, pin, index) =
            (self.git_url("DeepEP"), self.deepep_pin(), self.wheel_index("{cuda}"));
        self.inventory(&format!(
            "playbooks = ['deepep']\nvalidate = []\n[vars]\ndeepep_url = '{url}'\ndeepep_rev = '{pin}'\ntorch_index_url = '{index}'\n{more_vars}"
        ));
    }

    #[track_caller]
    pub fn edit_inventory(&self, from: &str, to: &str) {
        let text = std::fs::read_to_string(self.dir().join("inventory.toml")).unwrap();
        assert!(text.contains(from), "the inventory has no {from:?}");
        self.write("inventory.toml", text.replace(from, to));
    }

    #[track_caller]
    pub fn plan(&self) -> Run {
        self.fabprov(&["plan", "--json"]).expect_code(0)
    }

    #[track_caller]
    pub fn apply(&self, expected_code: i32) -> Run {
        self.fabprov(&["apply", "--json"]).expect_code(expected_code)
    }

    /// Applies, and checks that nothing is left to do.
    #[track_caller]
    pub fn converge(&self) -> Run {
        let run = self.apply(0);
        self.fabprov(&["plan", "--check"]).expect_code(0);
        run
    }
}

impl Run {
    /// The report of `nodeN`.
    pub fn host(&self, number: usize) -> Value {
        self.json()["hosts"][number - 1].clone()
    }

    #[track_caller]
    pub fn task(&self, host: usize, name: &str) -> Value {
        let tasks = self.host(host)["tasks"].as_array().cloned().unwrap_or_default();
        tasks
            .into_iter()
            .find(|task| task["name"] == name)
            .unwrap_or_else(|| panic!("no task {name}: {self}"))
    }

    /// The names of a host's tasks that have this status, in the graph's order.
    pub fn tasks(&self, host: usize, status: &str) -> Vec<String> {
        let tasks = self.host(host)["tasks"].as_array().cloned().unwrap_or_default();
        tasks
            .iter()
            .filter(|task| task["status"] == status)
            .map(|task| task["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Checks that stdout holds each of these.
    #[track_caller]
    pub fn says(self, expected: &[&str]) -> Run {
        for text in expected {
            assert!(self.stdout.contains(text), "expected {text:?} in {self}");
        }
        self
    }
}
