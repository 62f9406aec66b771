//! `pip`: Python packages, judged by their installed metadata and never by pip's prose.

mod editable;
mod extras;
mod failure;
mod index;
mod requirement;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use editable::Project;
use extras::Extras;
use fabprov_model::error::{Error, Result};
use nix::unistd::Uid;
use requirement::{Requirement, cuda_of_label};
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Lock, Outputs, Resource, Situation};
use crate::facts::Scope;
use crate::system::files::{HostPath, IoContext};
use crate::system::process::Runner;
use crate::system::python::{Distribution, Distributions, Interpreter, default_venv};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pip {
    #[serde(default)]
    packages: Vec<Requirement>,
    editable: Option<HostPath>,
    /// Of `editable`. Those of `packages` stand in their brackets.
    #[serde(default)]
    extras: Vec<String>,
    index_url: Option<String>,
    venv: Option<HostPath>,
    /// The interpreter to install for, or to make the venv from.
    python: Option<String>,
    build_isolation: Option<bool>,
    /// The CUDA release that torch must be built for, if its label or the index doesn't say.
    cuda: Option<String>,
    /// `false` is pip's `--no-deps`.
    dependencies: Option<bool>,
    /// What is installed stays if it is newer than asked for.
    #[serde(default)]
    keep_newer: bool,
}

pub struct State {
    /// The one that packages go to; while `new_venv` is still to be made, the one to make it from.
    interpreter: Interpreter,
    new_venv: Option<PathBuf>,
    installed: Distributions,
    project: Option<Project>,
    extras: Extras,
}

impl State {
    fn installs_for_user(&self) -> bool {
        !self.interpreter.in_venv && self.new_venv.is_none() && !Uid::effective().is_root()
    }
}

impl Pip {
    /// The interpreter to use, and the venv that has to be made first, if any.
    fn find_interpreter(&self, runner: &Runner) -> Result<(Interpreter, Option<PathBuf>)> {
        let base =
            || Interpreter::probe(Path::new(self.python.as_deref().unwrap_or("python3")), runner);
        let venv = match &self.venv {
            Some(venv) => venv.resolve(),
            None => match base()? {
                base if base.is_externally_managed() => default_venv(),
                base => return Ok((base, None)),
            },
        };
        // `python -m venv` writes pip last, so an interrupted one is made again.
        match ["bin/python", "bin/pip"].iter().all(|file| venv.join(file).exists()) {
            true => Ok((Interpreter::probe(&venv.join("bin/python"), runner)?, None)),
            false => Ok((base()?, Some(venv))),
        }
    }

    /// The CUDA that this requirement, if it is torch, has to be built for.
    fn wanted_cuda(&self, requirement: &Requirement) -> Option<String> {
        let of_index =
            || cuda_of_label(self.index_url.as_ref()?.trim_end_matches('/').rsplit('/').next()?);
        (requirement.name == "torch")
            .then(|| self.cuda.clone().or_else(|| requirement.cuda()).or_else(of_index))
            .flatten()
    }

    /// How the installed torch is for another CUDA, if it is.
    fn wrong_cuda(&self, requirement: &Requirement, installed: &Distributions) -> Option<String> {
        let (wanted, built_for) =
            (self.wanted_cuda(requirement)?, &installed.get(&requirement.name)?.cuda);
        let major = |release: &str| release.split('.').next().map(String::from);
        let fits = built_for.as_ref().is_some_and(|cuda| {
            *cuda == wanted || self.keep_newer && major(cuda) == major(&wanted)
        });
        (!fits).then(|| match built_for {
            Some(cuda) => format!("built for CUDA {cuda}, not {wanted}"),
            None => format!("built without CUDA, not for {wanted}"),
        })
    }

    fn accepts(&self, requirement: &Requirement, found: &Distribution) -> bool {
        requirement.is_met_by(found) || self.keep_newer && requirement.is_met_or_passed_by(found)
    }

    /// What the extras need and the environment lacks, for each package that is installed.
    fn read_extras(
        &self,
        python: &Path,
        installed: &Distributions,
        project: Option<&Project>,
        runner: &Runner,
    ) -> Result<Extras> {
        let of_packages = self.packages.iter().map(|package| (&package.name, &package.extras));
        let of_project = project.and_then(|project| project.installed_as.as_ref());
        let mut asked: Vec<_> =
            of_packages.chain(of_project.map(|name| (name, &self.extras))).collect();
        asked.retain(|(name, extras)| {
            !extras.is_empty() && installed.contains_key(*name) && self.dependencies != Some(false)
        });
        extras::read(python, &asked, runner)
    }

    /// Installs those that are missing. The others are only constraints: pip moves none of them off
    /// its pin, and does not put back a dependency of theirs that a later task has replaced.
    fn install_packages(&self, state: &State, python: &Path, runner: &Runner) -> Result<()> {
        let installed = Interpreter::probe(python, runner)?.distributions();
        let lacking = self.read_extras(python, &installed, None, runner)?.lacking;
        let (mut named, mut constraints) = (Vec::new(), String::new());
        for package in &self.packages {
            match installed.get(&package.name).filter(|found| self.accepts(package, found)) {
                None => named.push(package.text.clone()),
                Some(found) => {
                    constraints += &format!("{}\n", package.as_constraint(found));
                    if lacking.contains_key(&package.name) {
                        named.push(format!("{}[{}]", package.name, package.extras.join(",")));
                    }
                }
            }
        }
        if named.is_empty() {
            return Ok(());
        }
        let folder = std::env::temp_dir();
        let mut file = tempfile::NamedTempFile::new().at("create a file in", &folder)?;
        file.write_all(constraints.as_bytes()).at("write a file in", &folder)?;
        let mut command = self.install(state, python, runner);
        run_pip(command.arg("--constraint").arg(file.path()).args(named), runner)
    }

    fn pip(&self, verb: &str, python: &Path, runner: &Runner) -> Command {
        let mut command = runner.command(python);
        command.args(["-m", "pip", verb, "--no-input", "--disable-pip-version-check"]);
        // It may hold a token, and any user can read a program's arguments.
        command.envs(self.index_url.iter().map(|url| ("PIP_INDEX_URL", url))).current_dir("/");
        command
    }

    /// With no pip yet, there is nothing to ask with.
    fn check_index(&self, state: &State, runner: &Runner) -> Result<()> {
        let is_missing = |package: &&Requirement| {
            state.installed.get(&package.name).is_none_or(|found| !self.accepts(package, found))
        };
        let missing = self.packages.iter().filter(is_missing).filter(|it| it.is_from_index());
        let missing: Vec<_> = missing.collect();
        if missing.is_empty() || !state.interpreter.distributions().contains_key("pip") {
            return Ok(());
        }
        let python = &state.interpreter.executable;
        let pip = |verb: &str| {
            let mut command = self.pip(verb, python, runner);
            command.env("PYTHONDONTWRITEBYTECODE", "1").env("PIP_REQUIRE_VIRTUALENV", "0");
            command
        };
        index::check_all(&missing, &pip, runner)
    }

    fn install(&self, state: &State, python: &Path, runner: &Runner) -> Command {
        let mut command = self.pip("install", python, runner);
        command.arg("--no-warn-script-location");
        command.args(state.installs_for_user().then_some("--user"));
        command.args((self.build_isolation == Some(false)).then_some("--no-build-isolation"));
        command.args((self.dependencies == Some(false)).then_some("--no-deps"));
        // A build finds the venv's own tools, such as ninja, only through PATH.
        let path = command
            .get_envs()
            .find(|(name, _)| *name == "PATH")
            .and_then(|(_, path)| path.map(ToOwned::to_owned));
        let mut folders = vec![crate::system::files::parent_of(python).to_owned()];
        folders.extend(std::env::split_paths(
            &path.or_else(|| std::env::var_os("PATH")).unwrap_or_default(),
        ));
        command.envs(std::env::join_paths(folders).map(|path| ("PATH", path)));
        command
    }
}

fn run_pip(command: &mut Command, runner: &Runner) -> Result<()> {
    let mut finished = runner.try_run(command)?;
    if !finished.stderr.is_empty() {
        finished.tail = failure::excerpt(&String::from_utf8_lossy(&finished.stderr));
    }
    finished.success("`pip install`").map(drop)
}

impl Resource for Pip {
    type State = State;

    const ACTS_WITHOUT_DEBT: bool = true;
    const WATCHED: bool = true;
    const OUTPUTS: &'static [&'static str] = &["python", "site_packages"];
    const INTERPRETER: Option<&'static str> = Some("python");
    const MAY_BE_EMPTY: &'static [&'static str] = &["packages"];

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        match has("packages") == has("editable") {
            true => Err(Error::new("a `pip` task has either `packages` or `editable`")),
            false if has("extras") && has("packages") => {
                Err(Error::new("`extras` goes with `editable`")
                    .hint("in `packages`, write them as in `name[extra]`"))
            }
            false => Ok(()),
        }
    }

    fn watch(&self, scope: &mut Scope) {
        scope.venvs.extend(self.venv.clone());
    }

    fn locks(&self, home: &Path) -> Vec<Lock> {
        // Only the host can tell which environment a task without `venv` means, so those share a
        // lock with the default venv.
        let venv = self
            .venv
            .as_ref()
            .map(|venv| venv.under(home))
            .filter(|venv| !venv.ends_with("fabprov/venv"));
        let mut locks = vec![Lock::Python(venv)];
        locks.extend(self.editable.iter().map(|source| Lock::Path(source.under(home))));
        locks
    }

    fn observe(&self, Context { runner, situation }: &Context) -> Result<State> {
        let (interpreter, new_venv) = self.find_interpreter(runner)?;
        let installed =
            if new_venv.is_some() { Distributions::new() } else { interpreter.distributions() };
        let isolated = self.build_isolation != Some(false);
        let project = self.editable.as_ref().map(|source| {
            Project::read(&source.resolve(), &interpreter, &installed, isolated, runner)
        });
        let project = project.transpose()?;
        let extras =
            self.read_extras(&interpreter.executable, &installed, project.as_ref(), runner)?;
        let state = State { project, interpreter, new_venv, installed, extras };
        if !situation.applying {
            self.check_index(&state, runner)?;
        }
        Ok(state)
    }

    fn diff(&self, state: &State, situation: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let interpreter = &state.interpreter;
        match &state.new_venv {
            Some(venv) => diff.change(format!("create the venv {}", venv.display())),
            None => {
                diff.output("python", interpreter.executable.display());
                diff.output(
                    "site_packages",
                    if state.installs_for_user() {
                        &interpreter.user_site
                    } else {
                        &interpreter.site
                    }
                    .display(),
                );
            }
        }
        let describe = |requirement: &Requirement| match (
            state.installed.get(&requirement.name),
            self.wrong_cuda(requirement, &state.installed),
        ) {
            (None, _) => Some(requirement.text.clone()),
            (Some(found), Some(why)) => {
                Some(format!("{} (has {}, {why})", requirement.text, found.version))
            }
            (Some(found), None) if !self.accepts(requirement, found) => {
                Some(format!("{} (has {})", requirement.text, found.version))
            }
            (Some(_), None) => (state.extras.lacking.get(&requirement.name))
                .map(|lacking| format!("{} (lacks {})", requirement.text, lacking.join(", "))),
        };
        let missing: Vec<_> = self.packages.iter().filter_map(describe).collect();
        if !missing.is_empty() {
            diff.change(format!("install {}", missing.join(", ")));
            diff.if_stuck =
                Some("check that `index_url` offers this version, and for torch this CUDA".into());
        }
        for extra in &state.extras.unknown {
            diff.notes.push(format!("there is no extra {extra}, so pip ignores it"));
        }
        if let Some(project) = &state.project {
            let lacking =
                project.installed_as.as_ref().and_then(|name| state.extras.lacking.get(name));
            let reason = (project.reason_to_build())
                .or_else(|| lacking.map(|lacking| format!("it lacks {}", lacking.join(", "))))
                .or_else(|| situation.is_owed().then(|| situation.debt()));
            if let Some(reason) = reason {
                diff.change(format!("build {} ({reason})", project.source.display()));
            }
        }
        Ok(diff)
    }

    fn apply(&self, state: &State, _: &Diff, context: &Context) -> Result<Outputs> {
        let runner = &context.runner;
        let mut python = state.interpreter.executable.clone();
        if let Some(venv) = &state.new_venv {
            runner
                .run(runner.command(&python).args(["-m", "venv"]).arg(venv))
                .map_err(|error| error.hint("on Debian and Ubuntu, install python3-venv first"))?;
            python = venv.join("bin/python");
        } else if !state.installed.contains_key("pip") {
            return Err(Error::new(format!("{} has no pip", python.display()))
                .hint("on Debian and Ubuntu, install python3-pip first"));
        }
        // pip takes any build of the right version to be good enough. The dependencies are
        // replaced too, because those of different CUDAs overwrite each other's files.
        for torch in self
            .packages
            .iter()
            .filter(|requirement| self.wrong_cuda(requirement, &state.installed).is_some())
        {
            let mut command = self.install(state, &python, runner);
            run_pip(command.args(["--force-reinstall", &torch.text]), runner)?;
        }
        self.install_packages(state, &python, runner)?;
        if let Some(project) = &state.project {
            project.forget_build()?;
            let mut source = project.source.clone().into_os_string();
            if !self.extras.is_empty() {
                source.push(format!("[{}]", self.extras.join(",")));
            }
            run_pip(self.install(state, &python, runner).arg("--editable").arg(source), runner)?;
            self.observe(context)?.project.iter().try_for_each(Project::record_build)?;
        }
        Ok(Outputs::new())
    }
}
