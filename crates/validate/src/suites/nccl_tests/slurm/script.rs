//! The batch scripts.

use serde::Serialize;

use crate::suites::nccl_tests::render::render;
use crate::suites::nccl_tests::settings as suite;
use crate::suites::nccl_tests::test::Test;
use fabprov_fleet::schedulers::Nodes;
use fabprov_fleet::schedulers::slurm::{SbatchOption, Settings};

const IMAGE: &str = "public.ecr.aws/hpc-cloud/nccl-tests:latest";
/// Shows that a shared file system has delivered the whole log.
pub const LAST_LINE: &str = "# fabprov: the job has ended";

#[derive(Serialize)]
pub struct Script<'a> {
    test: &'a Test,
    nodes: usize,
    names: &'a [String],
    partition: Option<&'a str>,
    account: Option<&'a str>,
    options: &'a [SbatchOption],
    output: String,
    minutes: u64,
    mpi: &'a str,
    /// Without one, the program runs on the nodes themselves.
    image: Option<String>,
    mounts: Vec<String>,
    last_line: &'a str,
}

impl<'a> Script<'a> {
    pub fn new(
        own: &'a Settings,
        suite: &suite::Settings,
        test: &'a Test,
        nodes: &'a Nodes,
    ) -> Self {
        let topology = test.topology_folder.iter().map(|folder| format!("{folder}:{folder}"));
        Self {
            test,
            nodes: nodes.count(),
            names: nodes.names(),
            partition: own.partition.as_deref(),
            account: own.account.as_deref(),
            options: &own.options,
            output: own.output_dir.log_of("%j"),
            // Slurm's limit is for when fabprov is no longer there to keep its own.
            minutes: suite.deadline.0.as_secs().div_ceil(60) + 1,
            mpi: own.mpi.as_deref().unwrap_or("pmix"),
            image: own
                .image
                .as_deref()
                .or(suite.program.is_none().then_some(IMAGE))
                .map(for_enroot),
            mounts: topology.chain(own.mounts.iter().map(|mount| mount.to_string())).collect(),
            last_line: LAST_LINE,
        }
    }

    pub fn all_reduce(&self) -> String {
        render("slurm-all-reduce.sh.j2", self)
    }

    pub fn probe(&self) -> String {
        render("slurm-probe.sh.j2", self)
    }

    /// Only a container needs one.
    pub fn smoke_test(&self) -> Option<String> {
        self.image.as_ref().map(|_| render("slurm-smoke-test.sh.j2", self))
    }
}

/// enroot sets a registry apart with `#`, and looks for any other name on Docker Hub.
fn for_enroot(image: &str) -> String {
    let name = image.strip_prefix("docker://").unwrap_or(image);
    let is_file = name.starts_with(['/', '.', '~']) || name.ends_with(".sqsh");
    match name.split_once('/') {
        _ if is_file || name.contains('#') || name.contains("://") => image.to_owned(),
        Some(("docker.io", path)) => path.to_owned(),
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => {
            format!("{host}#{path}")
        }
        _ => image.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_outside_docker_hub_gets_enroot_s_form() {
        assert_eq!(
            for_enroot("docker://registry.example:5000/a/b:1.2"),
            "registry.example:5000#a/b:1.2"
        );
        assert_eq!(for_enroot("docker.io/team/tests"), "team/tests");
        for same in
            ["registry.example#a/b", "team/tests:1.2", "ubuntu:22.04", "./a.b/c", "a.b/c.sqsh"]
        {
            assert_eq!(for_enroot(same), same);
        }
    }
}
