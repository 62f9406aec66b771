//! The batch scripts.

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::nccl_tests;
use crate::nccl_tests::nodes::Nodes;
use crate::nccl_tests::render::render;
use crate::nccl_tests::settings::Text;
use crate::nccl_tests::test::Test;

const IMAGE: &str = "public.ecr.aws/hpc-cloud/nccl-tests:latest";
/// Shows that a shared file system has delivered the whole log.
pub const LAST_LINE: &str = "# fabprov: the job has ended";

/// On the cluster, from the home folder.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Text")]
pub struct Folder(pub String);

impl Default for Folder {
    fn default() -> Self {
        Self("fabprov-nccl".into())
    }
}

impl TryFrom<Text> for Folder {
    type Error = &'static str;

    fn try_from(path: Text) -> Result<Self, Self::Error> {
        if path.contains(['\\', '%']) {
            return Err("expected a folder without `\\` or `%`, which Slurm would interpret");
        }
        let from_home =
            path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
        Ok(Self(from_home.map_or_else(|| path.to_string(), |rest| format!(".{rest}"))))
    }
}

impl Folder {
    pub fn log_of(&self, job: &str) -> String {
        format!("{}/nccl-{job}.out", self.0)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SbatchOption(String);

impl TryFrom<String> for SbatchOption {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.split('=').next().unwrap_or_default();
        if !name.starts_with("--") || name.contains(' ') || text.contains(char::is_control) {
            Err(format!("expected an option such as \"--qos=high\", not {text:?}"))
        } else if ["--output", "--error", "--chdir", "--array", "--wait", "--clusters"]
            .contains(&name)
        {
            Err(format!("with {name}, fabprov could not follow the job"))
        } else {
            Ok(Self(text))
        }
    }
}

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
    image: Option<&'a str>,
    mounts: Vec<String>,
    last_line: &'a str,
}

impl<'a> Script<'a> {
    pub fn new(
        own: &'a Settings,
        suite: &nccl_tests::Settings,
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
            image: own.image.as_deref().or(suite.program.is_none().then_some(IMAGE)),
            mounts: topology.chain(own.mounts.iter().map(|mount| mount.to_string())).collect(),
            last_line: LAST_LINE,
        }
    }

    pub fn all_reduce(&self) -> String {
        render("slurm-all-reduce.sh.j2", self)
    }

    /// Only a container needs one.
    pub fn smoke_test(&self) -> Option<String> {
        self.image.map(|_| render("slurm-smoke-test.sh.j2", self))
    }
}
