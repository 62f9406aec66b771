//! The keys of a `modprobe` task, which tasks downstream see too.

use serde::{Deserialize, Serialize};

use crate::system::files::HostPath;
use crate::system::modules::Options;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Modprobe {
    pub module: String,
    #[serde(default)]
    pub(super) options: Options,
    pub(super) loaded: Option<bool>,
    /// The file to keep the options in, if not the usual one.
    pub(super) path: Option<HostPath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) at_boot: Option<AtBoot>,
}

/// Unlike `loaded`, these leave the running kernel alone, and so need a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum AtBoot {
    Load,
    Block,
}
