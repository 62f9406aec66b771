//! `user`: an account, its groups, and the keys that may log in to it.

mod keys;

use std::path::{Path, PathBuf};

use fabprov_model::error::{Context as _, Error, Result};
use nix::unistd::{self, Group};
use serde::{Deserialize, Serialize};

use self::keys::KeyFile;
use super::file::Entry;
use super::{Action, Context, Diff, Lock, Outputs, Presence, Resource, Situation};
use crate::system::files::{self, Attributes, Mode, Owner};
use crate::system::text::is_plain_name;

const PASSWD: &str = "/etc/passwd";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct User {
    name: String,
    uid: Option<u32>,
    /// It is added to these, and taken out of none.
    #[serde(default)]
    groups: Vec<String>,
    shell: Option<String>,
    home: Option<String>,
    #[serde(default)]
    system: bool,
    authorized_keys: Option<Vec<String>>,
    #[serde(default)]
    state: Presence,
}

#[derive(Default)]
pub struct State {
    account: Option<unistd::User>,
    /// It is in /etc/passwd, and not from a directory service.
    is_local: bool,
    has_own_group: bool,
    /// The groups that it has yet to join, and whether each exists.
    groups_to_join: Vec<(String, bool)>,
    lacks_home: bool,
    /// A home whose mode keeps sshd from using the keys.
    open_home: Option<Entry>,
    key_file: Option<KeyFile>,
}

fn group(name: &str) -> Result<Option<Group>> {
    Group::from_name(name).with_context(|| format!("cannot look up the group {name}"))
}

fn owner(account: &unistd::User) -> Owner {
    Owner { uid: account.uid.as_raw(), gid: Some(account.gid.as_raw()) }
}

impl User {
    fn account(&self) -> Result<Option<unistd::User>> {
        unistd::User::from_name(&self.name)
            .with_context(|| format!("cannot look up the account {}", self.name))
    }

    fn home(&self, account: Option<&unistd::User>) -> PathBuf {
        let known = self.home.as_ref().map(PathBuf::from).or(account.map(|it| it.dir.clone()));
        known.unwrap_or_else(|| Path::new("/home").join(&self.name))
    }

    fn keys(&self) -> Vec<&str> {
        keys::lines(self.authorized_keys.as_deref().unwrap_or_default())
    }

    fn refuse_what_cannot_work(&self, account: Option<&unistd::User>) -> Result<()> {
        if let Some(uid) = self.uid.filter(|uid| account.is_none_or(|it| it.uid.as_raw() != *uid))
            && let Ok(Some(holder)) = unistd::User::from_uid(uid.into())
        {
            return Err(Error::new(format!("the uid {uid} belongs to {}", holder.name))
                .hint(format!("choose another for {}", self.name)));
        }
        if let Some(shell) = self.shell.as_ref().map(Path::new)
            && account.is_none_or(|it| it.shell != shell)
            && !shell.is_file()
        {
            return Err(Error::new(format!("this host has no shell {}", shell.display()))
                .hint("install it in an earlier task, and name that task in `after`"));
        }
        Ok(())
    }

    fn open_home(&self, account: Option<&unistd::User>) -> Result<Option<Entry>> {
        let (path, owner) = (self.home(account), account.map(owner));
        let uids: Vec<_> = self.uid.into_iter().chain(owner.map(|it| it.uid)).collect();
        let is_judged = !self.keys().is_empty() && !uids.is_empty();
        let Some(found) = is_judged.then(|| files::metadata(&path)).transpose()?.flatten() else {
            return Ok(None);
        };
        let bits = keys::unsafe_bits(&path, &found, &uids, owner.and_then(|it| it.gid))?;
        let wanted = Attributes { mode: Some(Mode(Mode::of(&found).0 & !bits)), owner: None };
        Ok((bits != 0).then_some(Entry { path, metadata: Some(found), wanted }))
    }

    /// Each setting that the account lacks: its name, the option that sets it, and its value.
    fn unmet(&self, account: Option<&unistd::User>) -> Vec<(String, [String; 2])> {
        let has = |read: fn(&unistd::User) -> String| account.map(read);
        let home = self.home.as_ref().map(|home| home.trim_end_matches('/').to_owned());
        let settings = [
            ("uid", self.uid.map(|uid| uid.to_string()), has(|it| it.uid.to_string())),
            ("shell", self.shell.clone(), has(|it| it.shell.display().to_string())),
            ("home", home, has(|it| it.dir.display().to_string())),
        ];
        let unmet = settings.into_iter().filter_map(|(name, wanted, found)| {
            let wanted = wanted.filter(|wanted| Some(wanted) != found.as_ref())?;
            let from = found.map(|found| format!("{found} → ")).unwrap_or_default();
            let option = if name == "home" && account.is_none() { "home-dir" } else { name };
            Some((format!("{name} {from}{wanted}"), [format!("--{option}"), wanted]))
        });
        unmet.collect()
    }

    fn diff_account(&self, state: &State, diff: &mut Diff) -> Result<()> {
        let name = &self.name;
        let (words, options): (Vec<_>, Vec<_>) =
            self.unmet(state.account.as_ref()).into_iter().unzip();
        let (words, mut arguments) = (words.join(", "), options.concat());
        if state.account.is_none() {
            // The default, `!`, locks the account, and an sshd without PAM then refuses its keys.
            let mut more = vec!["--password", "*"];
            more.extend(if state.has_own_group {
                vec!["--gid", name]
            } else {
                vec!["--user-group"]
            });
            more.extend(self.system.then_some("--system"));
            more.extend((!self.system || self.home.is_some()).then_some("--create-home"));
            if self.shell.is_none() {
                more.extend([
                    "--shell",
                    if self.system { "/usr/sbin/nologin" } else { "/bin/bash" },
                ]);
            }
            arguments.extend(more.into_iter().chain([name.as_str()]).map(String::from));
            let details = if words.is_empty() { words } else { format!(" ({words})") };
            diff.act(
                format!("create the account {name}{details}"),
                Action::Run("useradd", arguments),
            );
        } else if !arguments.is_empty() {
            self.refuse_unless_local(state)?;
            arguments.push(name.clone());
            diff.act(format!("{name}: {words}"), Action::Run("usermod", arguments));
        }
        Ok(())
    }

    fn refuse_unless_local(&self, state: &State) -> Result<()> {
        if state.is_local {
            return Ok(());
        }
        Err(Error::new(format!("the account {} is not in {PASSWD}", self.name))
            .hint("change it in the directory service that it comes from"))
    }
}

impl Resource for User {
    type State = State;

    const NEEDS_ROOT: bool = true;
    const CLAIMS: bool = true;
    const OUTPUTS: &'static [&'static str] = &["home", "uid"];

    fn check(&self) -> Result<()> {
        let is_name = |name: &&String| {
            is_plain_name(name.trim_start_matches('_'), "._-") && name.parse::<u64>().is_err()
        };
        if let Some(bad) = self.groups.iter().chain([&self.name]).find(|name| !is_name(name)) {
            return Err(Error::new(format!("{bad:?} can't be the name of an account or a group"))
                .hint(
                    "use letters, digits, `.`, `_` and `-`, and list several groups as an array",
                ));
        }
        let is_path = |path: &&String| {
            path.starts_with('/') && path.len() > 1 && !path.contains([':', '\n', '\0'])
        };
        if let Some(bad) = self.shell.iter().chain(&self.home).find(|path| !is_path(path)) {
            return Err(Error::new(format!("{bad:?} can't be a `shell` or a `home`"))
                .hint("give an absolute path"));
        }
        keys::check(self.authorized_keys.as_deref().unwrap_or_default())
    }

    /// A second list would revoke the keys of the first.
    fn claim(&self) -> Option<String> {
        self.authorized_keys.as_ref().map(|_| format!("the `authorized_keys` of {}", self.name))
    }

    /// Packages add accounts too.
    fn locks(&self, _: &Path) -> Vec<Lock> {
        let keys = self.home(None).join(".ssh/authorized_keys");
        vec![Lock::Packages, Lock::Path(PASSWD.into()), Lock::Path(keys)]
    }

    fn observe(&self, _: &Context) -> Result<State> {
        let account = self.account()?;
        let passwd = files::read(Path::new(PASSWD))?.unwrap_or_default();
        let start = format!("{}:", self.name);
        let is_local = String::from_utf8_lossy(&passwd).lines().any(|it| it.starts_with(&start));
        if self.state == Presence::Absent {
            let is_login = std::env::var("SUDO_USER").is_ok_and(|login| login == self.name);
            if account.as_ref().is_some_and(|it| it.uid.is_root() || is_login) {
                return Err(Error::new(format!("refusing to remove the account {}", self.name))
                    .hint("it is root, or the one that fabprov logs in to"));
            }
            return Ok(State { account, is_local, ..State::default() });
        }
        self.refuse_what_cannot_work(account.as_ref())?;
        let mut groups_to_join: Vec<(String, bool)> = Vec::new();
        for name in self.groups.iter().filter(|name| account.is_some() || **name != self.name) {
            let found = group(name)?;
            let is_member = found.as_ref().is_some_and(|group| {
                group.mem.contains(&self.name)
                    || account.as_ref().is_some_and(|it| it.gid == group.gid)
            });
            if !is_member && groups_to_join.iter().all(|(other, _)| other != name) {
                groups_to_join.push((name.clone(), found.is_some()));
            }
        }
        let home = self.home(account.as_ref());
        let needs_home = self.home.is_some() || !self.keys().is_empty();
        let read_keys = |_| KeyFile::read(&home, account.as_ref().map(owner));
        Ok(State {
            has_own_group: group(&self.name)?.is_some(),
            lacks_home: needs_home && files::metadata(&home)?.is_none(),
            open_home: self.open_home(account.as_ref())?,
            key_file: self.authorized_keys.as_ref().map(read_keys).transpose()?,
            account,
            is_local,
            groups_to_join,
        })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let (name, mut diff) = (self.name.as_str(), Diff::default());
        if self.state == Presence::Absent {
            if let Some(account) = &state.account {
                self.refuse_unless_local(state)?;
                let summary = format!("remove the account {name}; {} stays", account.dir.display());
                diff.act(summary, Action::run("userdel", &[name]));
            }
            return Ok(diff);
        }
        self.diff_account(state, &mut diff)?;
        for (group, exists) in &state.groups_to_join {
            if !exists {
                // Below the accounts' numbers, so that a later account's own group can have its uid.
                let create = Action::run("groupadd", &["--system", group]);
                diff.act(format!("create the group {group}"), create);
            }
            diff.act(
                format!("add {name} to {group}"),
                Action::run("gpasswd", &["--add", name, group]),
            );
        }
        if let Some(account) = &state.account {
            diff.output("home", account.dir.display());
            diff.output("uid", account.uid);
            if state.lacks_home {
                diff.change(format!("create {}/", self.home(Some(account)).display()));
            }
        }
        state.open_home.iter().for_each(|home| home.mend_attributes(&mut diff));
        if let Some(file) = &state.key_file {
            file.describe_changes(&self.keys(), &mut diff)?;
        }
        Ok(diff)
    }

    /// The files come second, as only then are the account's numbers and home certain.
    fn apply(&self, state: &State, diff: &Diff, context: &Context) -> Result<Outputs> {
        diff.perform(&context.runner)?;
        if let Some(account) = self.account()?.filter(|_| self.state == Presence::Present) {
            let owner = Some(owner(&account));
            if state.lacks_home {
                files::create_folder(&account.dir, &Attributes { mode: Some(Mode(0o750)), owner })?;
            }
            if self.authorized_keys.is_some() {
                KeyFile::read(&account.dir, owner)?.edit(&self.keys())?.perform(&context.runner)?;
            }
        }
        Ok(Outputs::new())
    }
}
