//! `symlink`: a link to a path, or to the one file that a glob matches.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Context as _, Error, Result};
use serde::{Deserialize, Serialize};

use super::{Action, Context, Diff, Lock, Resource, Role, Situation};
use crate::system::files;
use crate::system::files::{HostPath, IoContext};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Symlink {
    path: HostPath,
    target: String,
}

pub struct State {
    path: PathBuf,
    current: Option<PathBuf>,
    wanted: PathBuf,
}

impl Symlink {
    fn resolve_target(&self, link: &Path) -> Result<PathBuf> {
        let target = HostPath::try_from(self.target.clone())
            .map_or(self.target.clone().into(), |path| path.resolve());
        let folder = files::parent_of(link);
        if !self.target.contains(['*', '?', '[']) || folder.join(&target).exists() {
            return Ok(target);
        }
        let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(&target);
        let matches = glob::glob(&pattern.to_string_lossy()).context("the target is a bad glob")?;
        // Several names for one file are one match, under the name that is no link.
        let mut real: BTreeMap<PathBuf, PathBuf> = BTreeMap::new();
        for path in matches.flatten().filter(|path| path != link) {
            if let Ok(file) = path.canonicalize() {
                let name = real.entry(file).or_insert_with(|| path.clone());
                if !path.is_symlink() {
                    *name = path;
                }
            }
        }
        match &real.into_values().collect::<Vec<_>>()[..] {
            [only] if target.is_absolute() => Ok(only.clone()),
            [only] => Ok(only.strip_prefix(folder).unwrap_or(only).into()),
            [] => Err(Error::new(format!("nothing matches {}", folder.join(target).display()))
                .hint("name the task that installs it in `after`")),
            several => {
                let names: Vec<_> = several.iter().map(|path| path.display().to_string()).collect();
                Err(Error::new(format!(
                    "{} matches several files: {}",
                    self.target,
                    names.join(", ")
                ))
                .hint("narrow the glob, or remove the files that are left over"))
            }
        }
    }
}

impl Resource for Symlink {
    type State = State;

    const ROLE: Role = Role::Files;
    const OUTPUTS: &'static [&'static str] = &["path", "target"];

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(self.path.under(home))]
    }

    fn observe(&self, _: &Context) -> Result<State> {
        let path = self.path.resolve();
        let current = match files::link_metadata(&path)? {
            Some(found) if !found.is_symlink() => {
                return Err(Error::new(format!("{} exists and is not a link", path.display()))
                    .hint("move it out of the way if the link should replace it"));
            }
            Some(_) => Some(std::fs::read_link(&path).at("read", &path)?),
            None => None,
        };
        Ok(State { wanted: self.resolve_target(&path)?, path, current })
    }

    fn diff(&self, State { path, current, wanted }: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        diff.output("path", path.display());
        diff.output("target", wanted.display());
        let from_link = |target: &PathBuf| files::parent_of(path).join(target);
        if current.as_ref().map(from_link) != Some(from_link(wanted)) {
            let was =
                current.as_ref().map(|old| format!(" (was {})", old.display())).unwrap_or_default();
            let summary = format!("link {} → {}{was}", path.display(), wanted.display());
            diff.act(summary, Action::Link { path: path.clone(), target: wanted.clone() });
        }
        Ok(diff)
    }
}
