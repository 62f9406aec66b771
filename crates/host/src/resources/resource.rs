//! What a task kind has to provide.

use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use fabprov_model::shape::Shape;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Change, Converged, Diff, Offer, Outputs, Situation, Upload};
use crate::facts::Scope;
use crate::system::process::Runner;

pub struct Context {
    pub situation: Situation,
    pub runner: Runner,
}

pub trait Resource {
    /// What [`Self::observe`] found.
    type State;

    const ROLE: Role = Role::Ordinary;
    /// Whether `become` defaults to true.
    const NEEDS_ROOT: bool = false;
    /// Whether a task with `on_change` also acts on what it observes, and not only on a debt.
    const ACTS_WITHOUT_DEBT: bool = false;
    /// What later tasks can use as `tasks.NAME.OUTPUT`.
    const OUTPUTS: &'static [&'static str] = &[];
    /// The output that names a Python interpreter, in whose packages the suites look for libraries.
    const INTERPRETER: Option<&'static str> = None;
    /// Whether its answer to `on_change` is disruptive.
    const DISRUPTS_ON_CHANGE: bool = false;
    /// Whether it needs the `modprobe` tasks upstream.
    const SEES_MODULES: bool = false;
    /// Whether it has a [`Self::watch`].
    const WATCHED: bool = false;
    /// Whether it has a [`Self::claim`].
    const CLAIMS: bool = false;
    /// Whether it writes the whole of a file, so that what was there is lost.
    const OWNS_CONTENT: bool = false;
    /// The key that makes a task of this kind only judge, and the one that makes it act every time.
    const CHECK_KEY: Option<&'static str> = None;
    const ALWAYS_KEY: Option<&'static str> = None;
    /// The keys that count as given even if their list is empty.
    const MAY_BE_EMPTY: &'static [&'static str] = &[];
    /// The keys that are not plain templates.
    const KEYS: &'static [(&'static str, Treatment)] = &[];

    /// Rules about which keys the task has, its own and `on_change`. They are checked on loading.
    fn check_keys(_has: &dyn Fn(&str) -> bool) -> Result<()> {
        Ok(())
    }

    /// Rules about values.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn locks(&self, _home: &Path) -> Vec<Lock> {
        Vec::new()
    }

    /// What no other task of the host may set too, in words.
    fn claim(&self) -> Option<String> {
        None
    }

    /// Adds what it manages to the state that is compared before and after.
    fn watch(&self, _scope: &mut Scope) {}

    /// The controller's files that it may ask for.
    fn uploads(&self) -> Vec<&Upload> {
        Vec::new()
    }

    /// Reads the host and changes nothing.
    fn observe(&self, context: &Context) -> Result<Self::State>;

    /// Does no I/O.
    fn diff(&self, state: &Self::State, situation: &Situation) -> Result<Diff>;

    /// A reason to call the change disruptive that costs too much to look for in a plan.
    fn prepare(&self, _state: &Self::State, _context: &Context) -> Result<Option<String>> {
        Ok(None)
    }

    /// Returns any outputs that a later observation can't give.
    fn apply(&self, _state: &Self::State, diff: &Diff, context: &Context) -> Result<Outputs> {
        diff.perform(&context.runner)?;
        Ok(Outputs::new())
    }

    /// What a cross-host kind tells its peers before any of them observes.
    fn offer(&self, _context: &Context) -> Result<Offer> {
        Ok(Offer::default())
    }

    /// Runs after a reboot, or once all the peers of a cross-host task have converged.
    fn confirm(&self, _context: &Context) -> Result<()> {
        Ok(())
    }
}

/// How the engine schedules a kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Ordinary,
    /// Changes nothing but the paths that it locks.
    Files,
    /// Only judges.
    Check,
    /// Runs the user's own commands, so a plan must not look before upstream changes are made.
    Opaque,
    /// Its diff says whether the change is disruptive.
    MayDisrupt,
    Reboot,
    CrossHost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// A string for a shell: each value goes in as one quoted word.
    Shell,
    /// Expressions, which arrive with their results.
    Conditions,
    /// The name of a template beside the playbook, which arrives rendered.
    TemplateFile,
    /// The name of a file or a folder beside the playbook, which arrives as [`Upload`]s.
    Upload,
    /// A URL, or the name of a small file beside the playbook. It arrives as a table with either
    /// `url` or `base64`.
    UrlOrFile,
}

/// Tasks on one host that share a lock take turns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lock {
    /// dpkg, and the initramfs that its triggers rebuild.
    Packages,
    /// The files in modprobe.d, which are read as a whole.
    ModuleOptions,
    Python(Option<PathBuf>),
    Path(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    #[default]
    Present,
    Absent,
}

type KeyRule = fn(&dyn Fn(&str) -> bool) -> Result<()>;

/// What the controller knows of a kind before any template is filled in.
#[derive(Debug)]
pub struct Kind {
    pub name: &'static str,
    pub role: Role,
    pub needs_root: bool,
    pub is_watched: bool,
    pub claims: bool,
    pub owns_content: bool,
    pub sees_modules: bool,
    pub disrupts_on_change: bool,
    pub outputs: &'static [&'static str],
    pub interpreter: Option<&'static str>,
    pub check_key: Option<&'static str>,
    pub always_key: Option<&'static str>,
    pub may_be_empty: &'static [&'static str],
    pub keys: &'static [(&'static str, Treatment)],
    pub check_keys: KeyRule,
    pub shape: fn() -> Shape,
}

impl Kind {
    pub(super) const fn of<R: Resource + DeserializeOwned>(name: &'static str) -> Self {
        Self {
            name,
            role: R::ROLE,
            needs_root: R::NEEDS_ROOT,
            is_watched: R::WATCHED,
            claims: R::CLAIMS,
            owns_content: R::OWNS_CONTENT,
            sees_modules: R::SEES_MODULES,
            disrupts_on_change: R::DISRUPTS_ON_CHANGE,
            outputs: R::OUTPUTS,
            interpreter: R::INTERPRETER,
            check_key: R::CHECK_KEY,
            always_key: R::ALWAYS_KEY,
            may_be_empty: R::MAY_BE_EMPTY,
            keys: R::KEYS,
            check_keys: R::check_keys,
            shape: Shape::of::<R>,
        }
    }
}

/// A [`Resource`] whose state type is hidden, and the cycle that every kind goes through.
pub trait Dispatch {
    fn check_values(&self) -> Result<()>;
    fn needed_locks(&self, home: &Path) -> Vec<Lock>;
    fn claimed(&self) -> Option<String>;
    fn add_to_scope(&self, scope: &mut Scope);
    fn needed_uploads(&self) -> Vec<&Upload>;
    fn assess(&self, context: &Context) -> Result<Diff>;
    fn converge(&self, context: Context, may_disrupt: bool) -> Result<Converged>;
    fn make_offer(&self, context: &Context) -> Result<Offer>;
    fn confirm_step(&self, context: &Context) -> Result<()>;
}

fn look<R: Resource>(resource: &R, context: &Context) -> Result<(R::State, Diff)> {
    let muted = || Context { situation: context.situation.clone(), runner: context.runner.muted() };
    // Only the user's own commands print anything worth showing.
    let state = if R::ROLE == Role::Opaque {
        resource.observe(context)
    } else {
        resource.observe(&muted())
    }?;
    let mut diff = resource.diff(&state, &context.situation)?;
    diff.hide_private_files();
    let situation = &context.situation;
    if situation.is_sensitive {
        diff.changes.iter_mut().for_each(Change::hide_diff);
    }
    let dormant = situation.on_change
        && !situation.is_owed()
        && !situation.just_applied
        && !R::ACTS_WITHOUT_DEBT;
    Ok((state, if dormant { Diff::with_outputs(diff.outputs) } else { diff }))
}

impl<R: Resource> Dispatch for R {
    fn check_values(&self) -> Result<()> {
        self.check()
    }

    fn needed_locks(&self, home: &Path) -> Vec<Lock> {
        self.locks(home)
    }

    fn claimed(&self) -> Option<String> {
        self.claim()
    }

    fn add_to_scope(&self, scope: &mut Scope) {
        self.watch(scope);
    }

    fn needed_uploads(&self) -> Vec<&Upload> {
        self.uploads()
    }

    fn assess(&self, context: &Context) -> Result<Diff> {
        let (_, diff) = look(self, context)?;
        if !context.situation.applying && !diff.is_clean() {
            super::rights::check(&diff.actions, &self.locks(&crate::system::home()))?;
        }
        Ok(diff)
    }

    fn converge(&self, mut context: Context, may_disrupt: bool) -> Result<Converged> {
        context.situation.may_disrupt = may_disrupt;
        let (state, mut diff) = look(self, &context)?;
        if diff.is_clean() {
            return Ok(Converged::Done(diff));
        }
        let is_refused = diff.disruptive.is_some() && !may_disrupt;
        let discovered = if is_refused { None } else { self.prepare(&state, &context)? };
        if let Some(reason) = diff.disruptive.clone().or(discovered).filter(|_| !may_disrupt) {
            return Ok(Converged::WouldDisrupt(reason));
        }
        let outputs = self.apply(&state, &diff, &context)?;
        if R::ROLE != Role::Reboot {
            context.situation.causes.clear();
            context.situation.just_applied = true;
            let after = self.assess(&context)?;
            if !after.is_clean() {
                return Err(Error::new(format!(
                    "it ran, but this is still to do: {}",
                    after.summary()
                ))
                .hint(
                    after
                        .if_stuck
                        .as_deref()
                        .unwrap_or("look for another task or program that undoes it"),
                ));
            }
            (diff.outputs, diff.notes) = (after.outputs, after.notes);
        }
        diff.outputs.extend(outputs);
        Ok(Converged::Done(diff))
    }

    fn make_offer(&self, context: &Context) -> Result<Offer> {
        self.offer(context)
    }

    fn confirm_step(&self, context: &Context) -> Result<()> {
        self.confirm(context)
    }
}
