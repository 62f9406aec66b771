//! The inventory's `[slurm]`.

use serde::{Deserialize, Serialize};

use crate::config::Text;
use crate::schedulers::Nodes;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A host of the inventory, or an address.
    pub login: Option<Text>,
    pub nodes: Option<Nodes>,
    pub partition: Option<Text>,
    pub account: Option<Text>,
    pub image: Option<Text>,
    #[serde(default)]
    pub mounts: Vec<Text>,
    pub mpi: Option<Text>,
    #[serde(default)]
    pub output_dir: Folder,
    #[serde(default)]
    pub options: Vec<SbatchOption>,
}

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
pub struct SbatchOption(pub String);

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
