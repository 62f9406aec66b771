//! `fabprov init`

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use fabprov_fleet::config::import::Draft;
use fabprov_host::system::files::IoContext;
use fabprov_model::error::{Error, Result};
use serde::Serialize;

use super::schema::{self, Document};
use super::{Exit, print_json, print_prose, tell};
use crate::ui::text::{count, printable};

const INVENTORY: &str = "inventory.toml";

#[derive(Args)]
pub struct Init {
    /// Import an Ansible inventory (INI or YAML), an MPI hostfile or a Slurm host list
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,

    /// As in node1, ubuntu@192.0.2.1:2222 or 'gpu[01-16]'
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
}

pub fn write_new(path: &Path, text: &str) -> Result<()> {
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Error::new(format!("{} exists already", path.display()))
                .hint("edit it, or move it away: it is never overwritten"))
        }
        file => file.and_then(|mut file| file.write_all(text.as_bytes())).at("write", path),
    }
}

impl Init {
    pub(super) fn run(self, json: bool) -> Result<Exit> {
        #[derive(Serialize)]
        struct Body {
            path: &'static str,
            hosts: usize,
            left_out: Vec<String>,
        }
        let mut draft = self.from.as_deref().map(Draft::import).transpose()?.unwrap_or_default();
        self.hosts.iter().try_for_each(|host| draft.add_login(host))?;
        let written = draft.write()?;
        write_new(Path::new(INVENTORY), &(Document::Inventory.directive() + &written.text))?;
        schema::write_all_in(Path::new(""))?;
        if json {
            print_json(
                Body { path: INVENTORY, hosts: written.hosts, left_out: written.left_out },
                Exit::Done,
            );
            return Ok(Exit::Done);
        }
        written.left_out.iter().for_each(|what| tell(&format!("left out: {}\n", printable(what))));
        print_prose(&match written.hosts {
            0 => format!("Wrote {INVENTORY}. Put your hosts in it, then run `fabprov plan`.\n"),
            hosts if self.from.is_some() => format!(
                "Wrote {INVENTORY} with {}, and no playbook. Next: `fabprov validate`, or name \
                 playbooks in it and run `fabprov plan`.\n",
                count(hosts, "host")
            ),
            hosts => {
                format!("Wrote {INVENTORY} with {}. Next: `fabprov plan`.\n", count(hosts, "host"))
            }
        });
        Ok(Exit::Done)
    }
}
