//! The inventory's `[secrets]`: variables that come from the environment or from a command.

use std::path::Path;
use std::process::{Command, Stdio};

use fabprov_model::error::{Context, Error, Result};
use serde::Deserialize;

use super::document::Node;
use super::template::{Vars, check_variable_name};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Env(String),
    /// For a shell on the controller, in the inventory's folder.
    Command(String),
}

impl Source {
    fn read(&self, folder: &Path) -> Result<String> {
        let text = match self {
            Self::Env(name) => std::env::var(name)
                .context(format!("${name}"))
                .map_err(|error| error.hint("export it"))?,
            Self::Command(script) => {
                let mut command = Command::new("sh");
                command.args(["-c", script]).current_dir(Path::new(".").join(folder));
                // It may ask for a passphrase.
                let output = command
                    .stdin(Stdio::inherit())
                    .stderr(Stdio::inherit())
                    .output()
                    .context("cannot run sh")?;
                if !output.status.success() {
                    return Err(Error::new(format!("its command failed ({})", output.status))
                        .hint("try it by hand"));
                }
                String::from_utf8(output.stdout).context("it is not UTF-8 text")?
            }
        };
        match text.trim_end_matches(['\n', '\r']) {
            "" => Err(Error::new("it is empty").hint("check where it comes from")),
            value => Ok(value.to_owned()),
        }
    }
}

pub fn read_secrets(root: &Node) -> Result<Vars> {
    let mut secrets = Vars::new();
    for entry in root.entries_of("secrets")? {
        // The line is not shown, as it may hold the secret itself.
        let source = entry.node.decode::<Source>().map_err(|_| {
            Error::new(format!(
                "{}: the secret `{}` does not say where it comes from",
                entry.key_span.source.name, entry.key
            ))
            .hint("write `{ env = \"NAME\" }` or `{ command = \"...\" }`")
        })?;
        let value =
            check_variable_name(&entry.key).and_then(|()| source.read(&root.span.source.folder));
        let value = value.map_err(|error| {
            error.context(format!("the secret `{}`", entry.key)).at(entry.key_span.location())
        })?;
        crate::secrets::add(&value);
        secrets.insert(entry.key.clone(), value.into());
    }
    Ok(secrets)
}
