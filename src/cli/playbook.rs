//! `fabprov playbook`

use std::path::PathBuf;

use clap::Args;
use fabprov_fleet::config::{COPY_OF, bundled_playbook, bundled_playbooks};
use fabprov_model::error::Result;

use super::init::write_new;
use super::schema::{self, Document};
use super::{Exit, print};

#[derive(Args)]
pub struct Playbook {
    /// The playbook to copy; with none, they are listed
    name: Option<String>,

    /// Where to write it; `-` is stdout [default: NAME.toml]
    #[arg(long, short, value_name = "FILE", requires = "name")]
    output: Option<PathBuf>,
}

impl Playbook {
    pub(super) fn run(self) -> Result<Exit> {
        let Some(name) = self.name else {
            for (name, text) in bundled_playbooks() {
                print(&format!(
                    "{name:13}{}\n",
                    text.lines().next().unwrap_or_default().trim_start_matches("# ")
                ));
            }
            return Ok(Exit::Done);
        };
        let text = format!(
            "{COPY_OF}{name}\n{}{}",
            Document::Playbook.directive(),
            bundled_playbook(&name)?
        );
        let path = self.output.unwrap_or_else(|| format!("{name}.toml").into());
        if path.as_os_str() == "-" {
            print(&text);
        } else {
            write_new(&path, &text)?;
            schema::write_all_in(path.parent().unwrap_or(&path))?;
            print(&format!(
                "Wrote {0}. Add \"{0}\" to the inventory's `playbooks`.\n",
                path.display()
            ));
        }
        Ok(Exit::Done)
    }
}
