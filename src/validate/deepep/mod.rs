//! The `deepep` suite.

use std::num::NonZeroU16;

use serde::Deserialize;

use super::{Code, Context, Finding, Subject, Target, Validation};
use crate::{facts::health::Locations, system::files::HostPath};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub python: Option<HostPath>,
    pub path: Option<HostPath>,
    /// Of torch's rendezvous.
    pub port: NonZeroU16,
}

impl Default for Settings {
    fn default() -> Self {
        Self { python: None, path: None, port: const { NonZeroU16::new(8361).unwrap() } }
    }
}

impl Settings {
    pub(super) fn locations(&self, target: &Target) -> Locations {
        let known = || target.python.as_ref()?.to_str()?.to_owned().try_into().ok();
        Locations { python: self.python.clone().or_else(known), checkout: self.path.clone() }
    }
}

pub(super) async fn run(_: &Context<'_>, found: &mut Validation) {
    found.add(Finding::new(Code::UNSUPPORTED, Subject::Fleet, "this build has no deepep suite"));
}
