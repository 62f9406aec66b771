//! The MPIJob, and on GB200 its ComputeDomain.

use std::collections::BTreeMap;

use fabprov_fleet::profiles::Profile;
use serde::Serialize;

use crate::suites::nccl_tests::render::render;
use crate::suites::nccl_tests::settings as suite;
use crate::suites::nccl_tests::test::Test;
use fabprov_fleet::config::Text;
use fabprov_fleet::schedulers::Nodes;
use fabprov_fleet::schedulers::kubernetes::Settings;

const IMAGE: &str = "ghcr.io/crusoecloud/nccl-tests:12.8.1-ubuntu24.04-nccl-2.26.5-1";
const RDMA_RESOURCE: &str = "nvidia.com/hostdev";
const MEMORY: &str = "128000Mi";
/// A worker is ready before its name resolves and its sshd listens, and the job has one attempt.
/// After about two minutes, mpirun is left to say what is wrong.
const AWAIT_WORKERS: &str = "tries=0; for host in $(cut -d' ' -f1 /etc/mpi/hostfile); do \
    until ssh -nq -o BatchMode=yes -o ConnectTimeout=3 \"$host\" true; do \
    [ $((tries += 1)) -lt 30 ] || break 2; sleep 2; done; done; exec \"$@\"";

/// All of a job but its name and its nodes.
pub struct Blueprint<'a> {
    pub own: &'a Settings,
    pub profile: Option<&'a Profile>,
    pub test: Test,
    pub architecture: Option<String>,
    /// The cluster's own limit is for when fabprov is no longer there to keep its two.
    seconds: u64,
}

#[derive(Serialize)]
struct Manifest<'a> {
    name: &'a str,
    namespace: Option<&'a str>,
    test: &'a Test,
    command: Vec<String>,
    nodes: usize,
    names: &'a [String],
    seconds: u64,
    image: &'a str,
    image_pull_secret: Option<&'a str>,
    node_selector: &'a BTreeMap<String, String>,
    tolerations: &'a [Text],
    architecture: Option<&'a str>,
    runtime_class: Option<&'a str>,
    rdma_resource: &'a str,
    rdma_devices: usize,
    memory: &'a str,
    compute_domain: bool,
    /// The job fits in one NVLink domain.
    one_domain: bool,
}

impl<'a> Blueprint<'a> {
    pub fn new(
        own: &'a Settings,
        suite: &suite::Settings,
        profile: Option<&'a Profile>,
        gpus: usize,
    ) -> Self {
        let seconds = (suite.start_timeout() + suite.deadline.0).as_secs() + 60;
        Self { own, profile, test: Test::new(suite, profile, gpus), architecture: None, seconds }
    }

    fn domain_gpus(&self) -> Option<usize> {
        self.profile?.nvlink_domain_gpus
    }

    pub fn compute_domain(&self) -> bool {
        self.domain_gpus().is_some()
    }

    /// The resource, and how much of it a worker takes.
    pub fn rdma(&self) -> (&str, usize) {
        let usual = self.profile.and_then(|profile| profile.ports).unwrap_or(self.test.gpus);
        let devices = self.own.rdma_devices.map_or(usual, |devices| devices.0);
        (self.own.rdma_resource.as_deref().unwrap_or(RDMA_RESOURCE), devices)
    }

    pub fn render(&self, name: &str, nodes: &Nodes) -> String {
        let Self { own, profile, test, .. } = self;
        let start =
            ["sh", "-c", AWAIT_WORKERS, "sh", "mpirun", "-x", "PATH", "-x", "LD_LIBRARY_PATH"];
        let words =
            [&start.map(str::to_owned)[..], &test.mpirun_arguments(nodes.count()), &test.command];
        let (rdma_resource, rdma_devices) = self.rdma();
        let image = own.image.as_deref().or_else(|| (*profile)?.kubernetes_image.as_deref());
        let manifest = Manifest {
            name,
            namespace: own.namespace.as_deref(),
            test,
            // The kubelet would expand $(NAME).
            command: words.concat().iter().map(|word| word.replace('$', "$$")).collect(),
            nodes: nodes.count(),
            names: nodes.names(),
            seconds: self.seconds,
            image: image.unwrap_or(IMAGE),
            image_pull_secret: own.image_pull_secret.as_deref(),
            node_selector: &own.node_selector,
            tolerations: &own.tolerations,
            architecture: self.architecture.as_deref(),
            runtime_class: (own.runtime_class.as_deref())
                .or_else(|| (*profile)?.kubernetes_runtime_class.as_deref()),
            rdma_resource,
            rdma_devices,
            memory: own.memory.as_deref().unwrap_or(MEMORY),
            compute_domain: self.compute_domain(),
            one_domain: self.domain_gpus().is_some_and(|most| nodes.count() * test.gpus <= most),
        };
        render("mpijob.yaml.j2", manifest)
    }
}

#[cfg(test)]
mod tests {
    /// Shell functions stand in for the hostfile, ssh and the clock.
    fn launch(failures: usize) -> String {
        let stand_ins = format!(
            "cut() {{ echo a b; }}; sleep() {{ :; }}; ssh() {{ printf .; [ $((calls += 1)) -gt {failures} ]; }}"
        );
        let script = format!("{stand_ins}; {}", super::AWAIT_WORKERS);
        let words = ["-c", &script, "sh", "echo", "-n", "two  words"];
        String::from_utf8(std::process::Command::new("sh").args(words).output().unwrap().stdout)
            .unwrap()
    }

    #[test]
    fn the_launcher_waits_for_its_workers_but_not_for_ever() {
        assert_eq!(launch(3), ".....two  words");
        assert_eq!(launch(1000), ".".repeat(30) + "two  words");
    }
}
