//! Tells the format of a file of hosts, and reads it with the variables beside it.

use std::path::Path;

use fabprov_model::error::{Error, Result};

use super::{Draft, ini, read_text, var_folders, yaml};

impl Draft {
    pub fn import(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::new(format!("{} is a folder", path.display()))
                .hint("name the file in it that lists the hosts; its group_vars/ are read too"));
        }
        let source = read_text(path)?;
        let text = &source.text;
        if text.trim().is_empty() {
            return Err(Error::new(format!("{} is empty", path.display())).hint("check the path"));
        }
        let mut lines = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
        let first =
            lines.next().unwrap_or_default().split(" #").next().unwrap_or_default().trim_end();
        let is_yaml = first == "---" || first.ends_with(':') || first.starts_with('{');
        let mut draft = Self { is_imported: true, ..Self::default() };
        if is_yaml { yaml::read(&source, &mut draft) } else { ini::read(&source, &mut draft) }
            .map_err(|error| error.context(format!("cannot import {}", path.display())))?;
        if draft.names.is_empty() {
            return Err(Error::new(format!("{} lists no hosts", path.display()))
                .hint("check whether they are commented out"));
        }
        var_folders::read(path, &mut draft)?;
        Ok(draft)
    }
}
