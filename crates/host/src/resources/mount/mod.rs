//! `mount`: a file system, now and after every boot.

mod fstab;
mod live;

use std::path::{Component, Path, PathBuf};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use self::fstab::Line;
use super::{Action, Context, Diff, Lock, Outputs, Presence, Resource, Role, Situation};
use crate::system::files::{self, Attributes, HostPath};
use crate::system::mounts::{Mounted, mounted};
use crate::system::process::Runner;
use crate::system::text::{TextFile, is_plain_name};

const FSTAB: &str = "/etc/fstab";
/// What these hold is lost with the mount.
const MEMORY_KINDS: [&str; 2] = ["tmpfs", "ramfs"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    path: HostPath,
    source: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    options: Vec<String>,
    #[serde(default)]
    state: Presence,
}

pub struct State {
    /// As the task has it, and with its links followed.
    path: PathBuf,
    real_path: PathBuf,
    fstab: TextFile,
    live: Option<Mounted>,
    has_wanted_source: bool,
    covers_files: bool,
    has_systemd: bool,
}

enum Move {
    Mount(Line),
    /// With these options.
    Remount(String),
    Replace(Line),
    Unmount,
}

impl Mount {
    fn wanted(&self) -> Option<Line> {
        let source = self.source.clone().filter(|_| self.state == Presence::Present)?;
        let options =
            if self.options.is_empty() { "defaults".into() } else { self.options.join(",") };
        let line = Line { source, kind: "auto".into(), options };
        let default = if line.is_bind() { "none" } else { "auto" };
        Some(Line { kind: self.kind.as_deref().unwrap_or(default).into(), ..line })
    }

    fn next_move(&self, state: &State) -> Result<Option<Move>> {
        let (wanted, live) = match (self.wanted(), &state.live) {
            (None, live) => return Ok(live.as_ref().map(|_| Move::Unmount)),
            (Some(wanted), None) => return Ok(Some(Move::Mount(wanted))),
            (Some(wanted), Some(live)) => (wanted, live),
        };
        let old = fstab::find(state.fstab.text(), &state.path);
        let has_new_options = old.as_ref().is_some_and(|old| old.options != wanted.options);
        let is_network = live::NETWORK_KINDS.contains(&live.kind.as_str()) && !wanted.is_bind();
        // Where the kernel renames the source, only fstab tells that it has changed.
        let has_new_server = old.as_ref().is_some_and(|old| old.source != wanted.source)
            && live.source != wanted.source
            && wanted.source.contains(":/")
            && !is_network;
        if !state.has_wanted_source && MEMORY_KINDS.contains(&live.kind.as_str()) {
            let path = state.path.display();
            return Err(Error::new(format!(
                "{path} is a {}, whose files would be lost",
                live.kind
            ))
            .hint("if that is meant, unmount it first, or use `state = \"absent\"`"));
        }
        if !state.has_wanted_source || has_new_server || (has_new_options && is_network) {
            return Ok(Some(Move::Replace(wanted)));
        }
        // A tmpfs that the system mounted, as /dev/shm, has no line to compare its size with.
        let is_adopted = old.is_none() && live.kind == "tmpfs" && !self.options.is_empty();
        let differs = has_new_options || is_adopted || !wanted.flags_missing_from(live).is_empty();
        let is_real = live.kind != "autofs";
        Ok((differs && is_real).then(|| Move::Remount(wanted.remount_options(old.as_ref(), live))))
    }
}

fn mount(line: &Line, path: &Path, runner: &Runner) -> Result<()> {
    let source = Path::new(&line.source);
    if files::metadata(path)?.is_none() {
        if line.is_bind() && source.is_file() {
            files::replace(path, b"", &Attributes::default())?;
        } else {
            files::create_folder(path, &Attributes::default())?;
        }
    }
    // With these, mount reports success although nothing is mounted.
    let options = line.options.split(',').filter(|option| !["nofail", "bg"].contains(option));
    let options = Vec::from_iter(["defaults"].into_iter().chain(options)).join(",");
    let mut command = runner.tool("mount");
    command.args(["-t", &line.kind, "-o", &options, "--source", &line.source, "--target"]);
    let finished = runner.try_run(command.arg(path))?;
    let what = format!("mounting {} at {}", line.source, path.display());
    let hint = "check `source`, `type` and `options`; /etc/fstab is unchanged";
    finished.success(&what).map(drop).map_err(|error| error.hint(hint))
}

fn unmount(path: &Path, runner: &Runner) -> Result<()> {
    let finished = runner.try_run(runner.tool("umount").arg(path))?;
    let hint = "if it is busy, `fuser -vm` on it lists its users; /etc/fstab is unchanged";
    let what = format!("unmounting {}", path.display());
    finished.success(&what).map(drop).map_err(|error| error.hint(hint))
}

fn replace(new: &Line, state: &State, runner: &Runner) -> Result<()> {
    unmount(&state.real_path, runner)?;
    mount(new, &state.real_path, runner).map_err(|error| {
        let old = fstab::find(state.fstab.text(), &state.path);
        if old.is_some_and(|old| mount(&old, &state.real_path, runner).is_ok()) {
            return error.context("the mount in /etc/fstab is back");
        }
        error.context("nothing is mounted there now")
    })
}

impl Resource for Mount {
    type State = State;

    const ROLE: Role = Role::MayDisrupt;
    const NEEDS_ROOT: bool = true;
    const OUTPUTS: &'static [&'static str] = &["path"];

    fn check(&self) -> Result<()> {
        let path = self.path.under(Path::new("/root"));
        if path.parent().is_none() || path.components().any(|part| part == Component::ParentDir) {
            return Err(Error::new("refusing to mount or unmount /, or a path with `..`")
                .hint("check the variables in `path`"));
        }
        if self.state == Presence::Present && self.source.is_none() {
            return Err(Error::new("the key `source` is missing").hint("add it"));
        }
        let is_odd = |text: &&String| text.is_empty() || text.contains(char::is_control);
        if let Some(source) = self.source.iter().find(|it| is_odd(it) || it.starts_with('#')) {
            return Err(Error::new(format!("{source:?} can't be a `source`"))
                .hint("give a device, UUID=..., server:/export, or a folder to bind"));
        }
        if let Some(kind) =
            self.kind.as_ref().filter(|it| !is_plain_name(it, "._-") || *it == "swap")
        {
            return Err(Error::new(format!("{kind:?} is not a type that can be mounted")));
        }
        if self.options.iter().any(|option| is_odd(&option) || option.contains(' ')) {
            return Err(Error::new("`options` is empty, or holds a space")
                .hint("write \"ro,noatime\" or [\"ro\", \"noatime\"]"));
        }
        Ok(())
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        vec![Lock::Path(FSTAB.into()), Lock::Path(self.path.under(home))]
    }

    fn observe(&self, Context { runner, .. }: &Context) -> Result<State> {
        let (path, mounts) = (self.path.resolve(), mounted()?);
        // A mount whose server is down would hang a look at its path.
        let real_path = if mounts.iter().any(|mount| mount.path == path) {
            path.clone()
        } else {
            path.canonicalize().unwrap_or_else(|_| path.clone())
        };
        let live = mounts.into_iter().rfind(|mount| mount.path == real_path);
        let is_wanted = |live| {
            self.wanted()
                .is_some_and(|line| line.is_source_of(live) || line.is_tag_of(live, runner))
        };
        Ok(State {
            has_wanted_source: live.as_ref().is_some_and(is_wanted),
            covers_files: live.is_none() && !files::list(&real_path).is_empty(),
            has_systemd: Path::new("/run/systemd/system").is_dir(),
            fstab: TextFile::read(FSTAB)?,
            path,
            real_path,
            live,
        })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let path = state.path.display();
        diff.output("path", &path);
        let old_source = state.live.as_ref().map_or("", |live| &live.source);
        let next = self.next_move(state)?;
        match &next {
            Some(Move::Mount(line)) => {
                let covering =
                    if state.covers_files { ", which hides the files there" } else { "" };
                diff.change(format!("mount {} at {path}{covering}", line.source));
            }
            Some(Move::Remount(_)) => diff.change(format!("remount {path} with its options")),
            Some(Move::Replace(line)) => {
                diff.change(format!("unmount {old_source} from {path}, and mount {}", line.source))
            }
            Some(Move::Unmount) => diff.change(format!("unmount {old_source} from {path}")),
            None => {}
        }
        if !matches!(next, None | Some(Move::Mount(_))) {
            diff.disruptive = Some(format!("jobs may be using {path}"));
        }
        let text = fstab::set(state.fstab.text(), &state.path, self.wanted().as_ref());
        diff.edit(&state.fstab, &text);
        if text != state.fstab.text() && state.has_systemd {
            diff.also(Action::run("systemctl", &["daemon-reload"]));
        }
        Ok(diff)
    }

    /// fstab is last, as a line that does not work can stop the next boot.
    fn apply(
        &self,
        state: &State,
        diff: &Diff,
        Context { runner, .. }: &Context,
    ) -> Result<Outputs> {
        let path = &state.real_path;
        match self.next_move(state)? {
            Some(Move::Mount(line)) => mount(&line, path, runner)?,
            Some(Move::Remount(options)) => {
                // Given a source too, mount does not add the options of the old line.
                let source = state.live.as_ref().map_or("none", |live| &live.source);
                let arguments = ["-o", &options, "--source", source, "--target"];
                runner.run(runner.tool("mount").args(arguments).arg(path))?;
            }
            Some(Move::Replace(line)) => replace(&line, state, runner)?,
            Some(Move::Unmount) => unmount(path, runner)?,
            None => {}
        }
        diff.perform(runner)?;
        Ok(Outputs::new())
    }
}
