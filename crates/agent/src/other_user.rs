//! `become = "USER"`: root's agent runs the step in a copy of itself, which gives up root for good.
//!
//! The order goes in on standard input, progress comes back on standard error, and the answer on
//! standard output.

use std::collections::BTreeMap;
use std::env::set_current_dir;
use std::ffi::CString;
use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use data_encoding::BASE64;
use fabprov_host::resources::Step;
use fabprov_host::system::files::{self, Attributes, Owner};
use fabprov_host::system::process::{Child, Leftovers, Runner, Stream, Watcher};
use fabprov_host::system::{LENT_STATE_DIR, state_dir};
use fabprov_model::error::{Context, Error, ErrorKind, Result};
use nix::unistd::{User, initgroups, setgid, setuid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::shared_home;

pub const RUN: &str = "run-as-user";

/// The copy keeps the step's timeout itself, and needs a moment to end its programs.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Work {
    Assess,
    Converge { may_disrupt: bool },
    Offer,
    Confirm,
}

#[derive(Serialize, Deserialize)]
struct Order {
    work: Work,
    step: Step,
    /// In base64, by hash.
    uploads: BTreeMap<String, String>,
}

fn look_up(step: &Step) -> Result<User> {
    let name = step.user.as_deref().unwrap_or_default();
    User::from_name(name).ok().flatten().ok_or_else(|| {
        Error::new(format!("cannot become {name}: this host has no such user"))
            .hint("create it in an earlier task, and name that task in `after`")
    })
}

struct Listener<'a> {
    runner: &'a Runner,
    deadline: Instant,
    answer: Vec<u8>,
}

impl Watcher for Listener<'_> {
    fn take(&mut self, stream: Stream, bytes: &[u8]) {
        match stream {
            Stream::Stdout => self.answer.extend_from_slice(bytes),
            Stream::Stderr => {
                String::from_utf8_lossy(bytes).lines().for_each(|line| self.runner.report(line))
            }
        }
    }

    fn should_end(&mut self) -> bool {
        Instant::now() > self.deadline
    }
}

/// `T` is the type of that work's answer.
pub fn run<T: DeserializeOwned>(work: Work, step: &Step, runner: &Runner) -> Result<T> {
    let user = look_up(step)?;
    let received = step.situation.received.iter();
    let uploads = received.map(|(hash, content)| (hash.clone(), BASE64.encode(content))).collect();
    let order = serde_json::to_string(&Order { work, step: step.clone(), uploads });
    let mut command = Command::new("/proc/self/exe");
    command.arg(RUN).env("HOME", &user.dir).env("SHELL", &user.shell);
    command.env("USER", &user.name).env("LOGNAME", &user.name);
    for of_the_login in ["SSH_AUTH_SOCK", "XDG_RUNTIME_DIR", "MAIL"] {
        command.env_remove(of_the_login);
    }
    let deadline = Instant::now() + runner.time_left() + GRACE;
    let mut listener = Listener { runner, deadline, answer: Vec::new() };
    Child::start(&mut command, &order.context("encoding the step")?, runner.family())
        .and_then(|child| child.run(&mut listener, Leftovers::Keep))
        .with_context(|| format!("cannot become {}", user.name))?;
    serde_json::from_slice(&listener.answer).unwrap_or_else(|_| {
        Err(Error::new(format!("the process that ran this task as {} was killed", user.name))
            .hint("it was not run again: see what it left on the host, then apply again")
            .of_kind(ErrorKind::CutShort))
    })
}

pub fn child_main() -> Result<()> {
    let order = serde_json::from_reader(std::io::stdin().lock()).context("reading the step")?;
    let answer = serde_json::to_vec(&perform(order)).context("encoding the answer")?;
    std::io::stdout().write_all(&answer).context("answering")
}

fn give_up_root(user: &User) -> Result<()> {
    let name = CString::new(user.name.as_str()).context("reading the user's name")?;
    initgroups(&name, user.gid)
        .and_then(|()| setgid(user.gid))
        .and_then(|()| setuid(user.uid))
        .with_context(|| format!("cannot become {}", user.name))?;
    // A system account may have no home.
    set_current_dir(&user.dir).or_else(|_| set_current_dir("/")).context("entering /")
}

fn lend_state_dir_unless_at_home(user: &User, work: &Work) -> Result<()> {
    let owner = Owner { uid: user.uid.as_raw(), gid: None };
    if user.dir.metadata().is_ok_and(|home| owner.owns(&home)) {
        return Ok(());
    }
    let folder = state_dir().join("users").join(user.uid.to_string());
    if matches!(work, Work::Converge { .. }) {
        let attributes = Attributes { owner: Some(owner), ..Attributes::PRIVATE_FOLDER };
        files::create_folder(&folder, &attributes)?;
    }
    LENT_STATE_DIR.get_or_init(|| folder);
    Ok(())
}

fn perform(Order { work, mut step, uploads }: Order) -> Result<serde_json::Value> {
    let user = look_up(&step)?;
    lend_state_dir_unless_at_home(&user, &work)?;
    give_up_root(&user)?;
    for (hash, text) in uploads {
        let content = BASE64.decode(text.as_bytes()).context("decoding an upload")?;
        step.situation.received.insert(hash, Arc::new(content));
    }
    let runner = step.runner(Arc::new(|line| drop(writeln!(std::io::stderr(), "{line}"))));
    match work {
        Work::Assess => serde_json::to_value(step.assess(runner)?),
        Work::Converge { may_disrupt } => {
            let _turn = shared_home::take_turn(&step, &runner)?;
            serde_json::to_value(step.converge(may_disrupt, runner)?)
        }
        Work::Offer => serde_json::to_value(step.offer(runner)?),
        Work::Confirm => serde_json::to_value(step.confirm(runner)?),
    }
    .context("encoding the answer")
}
