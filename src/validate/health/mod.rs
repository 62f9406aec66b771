//! The `health` suite.

use serde::Deserialize;

use super::{Code, Context, Finding, Subject, Validation};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {}

pub(super) async fn run(_: &Context<'_>, found: &mut Validation) {
    found.add(Finding::new(Code::UNSUPPORTED, Subject::Fleet, "this build has no health suite"));
}
