//! Ansible's `group_vars/` and `host_vars/`, beside the file that lists the hosts.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fabprov_host::system::files::{IoContext, list, name_of, parent_of};
use fabprov_model::error::Result;
use toml::Table;

use super::{Draft, read_text, yaml};

const EXTENSIONS: [&str; 3] = [".yml", ".yaml", ".json"];
const MAX_DEPTH: usize = 8;

pub fn read(inventory: &Path, draft: &mut Draft) -> Result<()> {
    let folder = parent_of(inventory);
    let joined = draft.names.iter().flat_map(|host| draft.groups_of(host));
    let groups: BTreeSet<_> = joined.chain(["all", "ungrouped"]).map(String::from).collect();
    for (name, path) in owners(&folder.join("group_vars"))? {
        if groups.contains(&name) {
            let vars = read_all(&path, 0, draft)?;
            draft.group(&name).file_vars.extend(vars);
        } else {
            draft.left_out.insert(format!("{}: no host is in a group `{name}`", path.display()));
        }
    }
    for (name, path) in owners(&folder.join("host_vars"))? {
        if draft.host_vars.contains_key(&name) {
            let vars = read_all(&path, 0, draft)?;
            draft.host_vars.entry(name).or_default().extend(vars);
        } else {
            draft.left_out.insert(format!("{}: there is no host `{name}`", path.display()));
        }
    }
    note_those_of_playbooks(folder, draft);
    Ok(())
}

/// Ansible also reads those beside the playbook that it runs, and which that is can't be told.
fn note_those_of_playbooks(folder: &Path, draft: &mut Draft) {
    let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
    for name in ["group_vars", "host_vars"] {
        let others =
            [folder.join(".."), "".into(), "playbooks".into(), folder.join("../playbooks")];
        let others = others.into_iter().filter_map(|other: PathBuf| real(&other.join(name)));
        for other in others.filter(|other| Some(other) != real(&folder.join(name)).as_ref()) {
            draft.left_out.insert(format!(
                "{}: it is not beside the hosts' file; if Ansible uses it, copy it there and import again",
                other.display()
            ));
        }
    }
}

fn visible(folder: &Path) -> Result<Vec<PathBuf>> {
    std::fs::read_dir(folder).at("read", folder)?;
    let is_visible = |name: String| !name.starts_with('.') && !name.ends_with('~');
    Ok(list(folder).into_iter().filter(|path| is_visible(name_of(path))).collect())
}

/// Each file or folder, and the group or host that it is named for.
fn owners(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let paths = if folder.is_dir() { visible(folder)? } else { Vec::new() };
    let named = |path: PathBuf| {
        let name = name_of(&path);
        let stem = EXTENSIONS.iter().find_map(|extension| name.strip_suffix(extension));
        (stem.unwrap_or(&name).to_owned(), path)
    };
    Ok(paths.into_iter().map(named).collect())
}

fn read_all(path: &Path, depth: usize, draft: &mut Draft) -> Result<Table> {
    let mut leave_out = |why: &str| {
        draft.left_out.insert(format!("{}: {why}", path.display()));
        Ok(Table::new())
    };
    let name = name_of(path);
    if depth > 0 && name.contains('.') && !EXTENSIONS.iter().any(|it| name.ends_with(it)) {
        return leave_out("Ansible does not read a file of this name either");
    }
    if depth > MAX_DEPTH {
        return leave_out("it is nested too deeply");
    }
    if path.is_dir() {
        let mut all = Table::new();
        for inner in visible(path)? {
            all.extend(read_all(&inner, depth + 1, draft)?);
        }
        return Ok(all);
    }
    let source = read_text(path)?;
    if source.text.starts_with("$ANSIBLE_VAULT") {
        return leave_out("it is encrypted; name the source of each variable under [secrets]");
    }
    yaml::read_vars(&source, draft)
        .map_err(|error| error.context(format!("cannot import {}", path.display())))
}
