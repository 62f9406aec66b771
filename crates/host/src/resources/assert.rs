//! `assert`: conditions that must hold.

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Resource, Role, Situation, Treatment};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assert {
    that: Vec<Condition>,
    message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Condition {
    expression: String,
    holds: bool,
}

impl Resource for Assert {
    type State = ();

    const ROLE: Role = Role::Check;
    const KEYS: &'static [(&'static str, Treatment)] = &[("that", Treatment::Conditions)];

    fn check(&self) -> Result<()> {
        match self.that.is_empty() {
            true => Err(Error::new("`that` is empty, so this could never fail")),
            false => Ok(()),
        }
    }

    fn observe(&self, _: &Context) -> Result<()> {
        Ok(())
    }

    fn diff(&self, (): &(), situation: &Situation) -> Result<Diff> {
        let awake = !situation.on_change || situation.is_owed();
        match self.that.iter().find(|condition| awake && !condition.holds) {
            None => Ok(Diff::default()),
            Some(Condition { expression, .. }) => Err(match &self.message {
                Some(message) => Error::new(format!("{message} (`{expression}` is false)")),
                None => Error::new(format!("`{expression}` is false")),
            }),
        }
    }
}
