//! `fabprov explain`

use clap::Args;

use super::Exit;
use crate::error::{Error, Result};

#[derive(Args)]
pub struct Explain {}

impl Explain {
    pub(super) fn run(self, _json: bool) -> Result<Exit> {
        Err(Error::new("this build has no log readers"))
    }
}
