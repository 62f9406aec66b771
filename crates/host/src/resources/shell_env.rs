//! `shell_env`: variables that interactive and `ssh host command` shells both get.
//!
//! The stock `.bashrc` returns early when the shell is not interactive. So the variables go in one
//! file, which is loaded above that return.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Lock, Resource, Role, Situation};
use crate::system::text::{Block, Position, TextFile, is_variable_name, shell_word};

const ENV_FILE: &str = ".config/fabprov/env.sh";
const LOADER: &str =
    r#"[ ! -r "$HOME/.config/fabprov/env.sh" ] || . "$HOME/.config/fabprov/env.sh""#;
/// Bash reads only the first of these that exists.
const LOGIN_FILES: [&str; 3] = [".bash_profile", ".bash_login", ".profile"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShellEnv(BTreeMap<String, Setting>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "expected a value, or `prepend` with one folder or a list of them"
)]
enum Setting {
    Value(String),
    Integer(i64),
    Folder { prepend: String },
    Folders { prepend: Vec<String> },
}

pub struct State {
    env: TextFile,
    start_up: Vec<TextFile>,
}

/// Adds the folder once however often it is loaded, and leaves no empty entry, which would mean
/// the current folder.
fn prepend(name: &str, folder: &str) -> String {
    let folder = shell_word(folder);
    format!(
        "case :${{{name}-}}: in *:{folder}:*) ;; *) export {name}={folder}\"${{{name}:+:${name}}}\" ;; esac\n"
    )
}

impl ShellEnv {
    fn script(&self) -> String {
        let lines = self.0.iter().map(|(name, setting)| match setting {
            Setting::Value(value) => format!("export {name}={}\n", shell_word(value)),
            Setting::Integer(value) => format!("export {name}={value}\n"),
            Setting::Folder { prepend: folder } => prepend(name, folder),
            Setting::Folders { prepend: folders } => {
                folders.iter().rev().map(|folder| prepend(name, folder)).collect()
            }
        });
        lines.collect()
    }
}

impl Resource for ShellEnv {
    type State = State;

    const ROLE: Role = Role::Files;

    fn check(&self) -> Result<()> {
        match self.0.keys().find(|name| !is_variable_name(name)) {
            Some(name) => Err(Error::new(format!("{name:?} is not a name for a variable"))),
            None => Ok(()),
        }
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        [ENV_FILE, ".bashrc", ".zshenv"]
            .iter()
            .chain(&LOGIN_FILES)
            .map(|file| Lock::Path(home.join(file)))
            .collect()
    }

    fn observe(&self, _: &Context) -> Result<State> {
        let home = crate::system::home();
        let login = LOGIN_FILES.iter().map(|file| home.join(file)).find(|file| file.exists());
        let mut start_up: Vec<PathBuf> =
            vec![home.join(".bashrc"), login.unwrap_or(home.join(".profile"))];
        if User::from_uid(Uid::effective())
            .ok()
            .flatten()
            .is_some_and(|user| user.shell.ends_with("zsh"))
        {
            start_up.push(home.join(".zshenv"));
        }
        let start_up = start_up.into_iter().map(TextFile::read).collect::<Result<_>>()?;
        Ok(State { env: TextFile::read(home.join(ENV_FILE))?, start_up })
    }

    fn diff(&self, state: &State, situation: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let own = Block { name: &situation.task, comment: "#", position: Position::Bottom };
        diff.edit(&state.env, &own.set(&state.env, Some(&self.script()))?);
        let loader = Block { name: "shell environment", comment: "#", position: Position::Top };
        for file in &state.start_up {
            diff.edit(file, &loader.set(file, Some(LOADER))?);
        }
        Ok(diff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loading_twice_adds_a_folder_once_and_no_empty_entry() {
        let env: ShellEnv =
            serde_json::from_str(r#"{"A": "it's $x", "P": {"prepend": ["/a b", "/c*"]}}"#).unwrap();
        let script = format!("set -u; unset P\n{0}{0}printf '%s|%s' \"$A\" \"$P\"", env.script());
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "it's $x|/a b:/c*");
    }
}
