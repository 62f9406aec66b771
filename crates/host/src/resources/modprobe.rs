//! `modprobe`: a kernel module's options, and whether it is loaded.

use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};

use super::modprobe_keys::AtBoot;
pub use super::modprobe_keys::Modprobe;
use super::{Action, Context, Diff, Lock, Resource, Role, Situation};
use crate::facts::Scope;
use crate::system::files::Attributes;
use crate::system::modules::{Config, Options};
use crate::system::text::{TextFile, append, is_plain_name};
use crate::system::{files, modules};

pub struct State {
    config: Config,
    /// Debian's nvidia.conf is a link to the chosen driver's own file, which goes when that driver does.
    usual_file_is_link: bool,
    load_list: TextFile,
    blacklist: TextFile,
    loaded: bool,
    stale: Vec<String>,
}

impl Modprobe {
    pub fn declared(&self) -> Options {
        self.options.iter().map(|(name, value)| (modules::canonical(name), value.clone())).collect()
    }

    /// Some options can't be read back. This file, which a reboot removes, says that they changed
    /// after the module was loaded.
    fn changed_marker(&self) -> PathBuf {
        format!("/run/fabprov/options-changed/{}", modules::canonical(&self.module)).into()
    }

    pub fn blocks(&self) -> bool {
        self.at_boot == Some(AtBoot::Block)
    }

    /// Whether a boot has yet to load it, if it was expected to.
    pub fn is_missing(&self) -> bool {
        !self.blocks() && modules::live(&self.module).is_none()
    }

    /// What a reboot would put right, in words. `None` if the module is not loaded and need not be.
    pub fn stale_options(&self) -> Option<Vec<String>> {
        let module = &self.module;
        let live = match (modules::live(module), self.at_boot) {
            (None, Some(AtBoot::Load)) => return Some(vec![format!("{module} is not loaded")]),
            (None, _) => return None,
            (Some(_), Some(AtBoot::Block)) => return Some(vec![format!("{module} is loaded")]),
            (Some(_), _) if modules::is_replaced(module) => {
                return Some(vec![format!(
                    "another build of {module} is installed than is loaded"
                )]);
            }
            (Some(live), _) => live,
        };
        let declared = self.declared();
        let changed = || {
            self.changed_marker().exists()
                || !modules::unmet(&declared, &Config::of_host().effective(&self.module)).is_empty()
        };
        let describe = |name: &str| match live.get(name) {
            Some(value) => {
                Some(format!("{} {name} is {value:?}, not {:?}", self.module, declared[name]))
            }
            None => changed().then(|| format!("{} was loaded before {name} was set", self.module)),
        };
        Some(modules::unmet(&declared, &live).into_iter().filter_map(describe).collect())
    }

    /// `text` with the options set on the module's last `options` line. All else is kept.
    fn set_options(&self, text: &str, wanted: &Options) -> String {
        let mut lines: Vec<String> =
            modules::logical_lines(text).into_iter().map(String::from).collect();
        let last =
            lines.iter().rposition(|line| modules::option_words(line, &self.module).is_some());
        let ours = || wanted.iter().map(|(name, value)| modules::format_option(name, value));
        let format = |words: Vec<String>| match words.is_empty() {
            true => String::new(),
            false => format!("options {} {}\n", self.module, words.join(" ")),
        };
        for (index, line) in lines.iter_mut().enumerate() {
            let Some(words) = modules::option_words(line, &self.module) else { continue };
            let mut kept = words.clone();
            kept.retain(|word| !wanted.contains_key(&modules::split_option(word).0));
            if Some(index) == last {
                kept.extend(ours());
            }
            if kept != words {
                *line = format(kept);
            }
        }
        if last.is_some() { lines.concat() } else { append(text, &format(ours().collect())) }
    }

    fn config_path(&self, prefix: &str) -> PathBuf {
        format!("/etc/modprobe.d/{prefix}{}.conf", self.module).into()
    }

    /// The file to edit and its new text. The last file read wins, so the usual name may not do.
    fn placement(&self, state: &State, wanted: &Options) -> Result<(TextFile, String)> {
        let config = &state.config;
        let candidates = match &self.path {
            Some(path) => vec![path.resolve()],
            None if state.usual_file_is_link => vec![self.config_path("zz-fabprov-")],
            None => vec![self.config_path(""), self.config_path("zz-fabprov-")],
        };
        let mut obstacle = String::new();
        for path in candidates {
            let namesake = config.0.iter().find(|file| file.path.file_name() == path.file_name());
            if let Some(other) = namesake.filter(|file| file.path != path) {
                obstacle = format!(
                    "{} and {} would hide one another",
                    path.display(),
                    other.path.display()
                );
                continue;
            }
            let file = namesake.cloned().unwrap_or(TextFile { path: path.clone(), content: None });
            let text = self.set_options(file.text(), wanted);
            let after = Config::new(
                config.0.iter().cloned().chain([TextFile { path, content: Some(text.clone()) }]),
            );
            let Some(&lost) = modules::unmet(wanted, &after.effective(&self.module)).first() else {
                return Ok((file, text));
            };
            obstacle = match after.settings(&self.module).iter().rfind(|(_, name, _)| name == lost)
            {
                Some((winner, ..)) => {
                    format!("{} is read later and also sets {lost}", winner.display())
                }
                None => format!("modprobe does not read {}", file.path.display()),
            };
        }
        Err(Error::new(format!("the options would have no effect: {obstacle}"))
            .hint("set `path` to the .conf file in /etc/modprobe.d whose name sorts last"))
    }
}

impl Resource for Modprobe {
    type State = State;

    const WATCHED: bool = true;
    const ROLE: Role = Role::MayDisrupt;
    const NEEDS_ROOT: bool = true;

    fn check(&self) -> Result<()> {
        if matches!(
            (self.loaded, self.at_boot),
            (Some(true), Some(AtBoot::Block)) | (Some(false), Some(AtBoot::Load))
        ) {
            return Err(Error::new("`loaded` and `at_boot` contradict each other"));
        }
        if let Some(name) =
            self.options.keys().chain([&self.module]).find(|name| !is_plain_name(name, "_-."))
        {
            return Err(Error::new(format!("{name:?} is not the name of a module or an option")));
        }
        for (name, value) in &self.options {
            if value.contains(|c: char| c.is_control() || "\"\\".contains(c)) {
                return Err(Error::new(format!(
                    "the value of {name} holds a quote, backslash or line break"
                ))
                .hint("leave quotes out: they are added where needed"));
            }
            if name == modules::DWORDS
                && value.split(';').any(|pair| !pair.trim().is_empty() && !pair.contains('='))
            {
                return Err(Error::new(format!("{name} is not a list such as \"Key=1;Other=2\"")));
            }
        }
        Ok(())
    }

    fn watch(&self, scope: &mut Scope) {
        scope.modules.push(self.module.clone());
    }

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::ModuleOptions]
    }

    fn observe(&self, _: &Context) -> Result<State> {
        let stale = self.stale_options();
        let load_list =
            TextFile::read(format!("/etc/modules-load.d/fabprov-{}.conf", self.module))?;
        Ok(State {
            config: Config::of_host(),
            usual_file_is_link: self.config_path("").is_symlink(),
            load_list,
            blacklist: TextFile::read(format!(
                "/etc/modprobe.d/fabprov-block-{}.conf",
                self.module
            ))?,
            loaded: modules::live(&self.module).is_some(),
            stale: stale.unwrap_or_default(),
        })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let module = &self.module;
        let mut diff = Diff::default();
        let wanted = state.config.merged(module, &self.declared());
        if !modules::unmet(&wanted, &state.config.effective(module)).is_empty() {
            let (file, text) = self.placement(state, &wanted)?;
            if state.loaded && !state.stale.is_empty() {
                diff.also(Action::Write {
                    path: self.changed_marker(),
                    content: Vec::new(),
                    attributes: Attributes::default(),
                });
            }
            diff.edit(&file, &text);
        }
        match (self.loaded, state.loaded) {
            (Some(true), false) => {
                diff.act(format!("load {module}"), Action::run("modprobe", &[module]))
            }
            (Some(false), true) => {
                diff.act(format!("unload {module}"), Action::run("modprobe", &["-r", module]));
                diff.also(Action::RemoveFile(self.changed_marker()));
                diff.disruptive = Some(format!("it unloads {module}"));
            }
            _ => {}
        }
        let list = &state.load_list;
        let mut obsolete = Vec::new();
        if self.loaded == Some(true) || self.at_boot == Some(AtBoot::Load) {
            diff.edit(list, &format!("{module}\n"));
            obsolete.push(&state.blacklist);
        } else if self.loaded == Some(false) || self.blocks() {
            obsolete.push(list);
        }
        if self.blocks() && !state.config.blacklists(module) {
            diff.edit(&state.blacklist, &format!("blacklist {module}\n"));
        }
        for file in obsolete.into_iter().filter(|file| file.content.is_some()) {
            diff.act(
                format!("remove {}", file.path.display()),
                Action::RemoveFile(file.path.clone()),
            );
        }
        diff.notes = state
            .stale
            .iter()
            .map(|option| format!("not live before a reboot: {option}"))
            .collect();
        diff.if_stuck = Some(format!(
            "check `modprobe -c | grep {module}` and {}",
            files::parent_of(&list.path).display()
        ));
        Ok(diff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::modules::tests::config;

    const OURS: &str = "NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords=\"PeerMappingOverride=1;";

    /// The file that is written and its text. Also checks that a second look finds nothing.
    fn written(files: &[(&str, &str)]) -> Option<(String, String)> {
        let options = serde_json::json!({"NVreg_EnableStreamMemOPs": "1", "NVreg_RegistryDwords": "PeerMappingOverride=1;"});
        let task: Modprobe =
            serde_json::from_value(serde_json::json!({"module": "nvidia", "options": options}))
                .unwrap();
        let diff = |files: &[(&str, &str)]| {
            let load_list = TextFile { path: "/none".into(), content: None };
            task.diff(
                &State {
                    config: config(files),
                    usual_file_is_link: false,
                    blacklist: load_list.clone(),
                    load_list,
                    loaded: false,
                    stale: Vec::new(),
                },
                &Situation::default(),
            )
            .unwrap()
        };
        let first = diff(files);
        let (path, text) = first.written()?;
        let path = path.to_str().unwrap();
        assert!(diff(&[files, &[(path, text)]].concat()).is_clean());
        Some((files::name_of(Path::new(path)), text.into()))
    }

    #[test]
    fn other_lines_options_and_keys_are_kept() {
        let found = written(&[
            (
                "/etc/modprobe.d/nvidia.conf",
                "# mine\nblacklist nouveau\noptions nvidia NVreg_X=2 NVreg_EnableStreamMemOPs=0",
            ),
            (
                "/usr/lib/modprobe.d/a.conf",
                "options nvidia NVreg_RegistryDwords=\"RmA=1;PeerMappingOverride=0\"\n",
            ),
        ]);
        let text = format!("# mine\nblacklist nouveau\noptions nvidia NVreg_X=2 {OURS}RmA=1;\"\n");
        assert_eq!(found, Some(("nvidia.conf".into(), text)));
    }

    #[test]
    fn a_later_file_is_outranked_not_edited() {
        let found = written(&[(
            "/etc/modprobe.d/tuning.conf",
            "options nvidia NVreg_RegistryDwords=RmB=2\n",
        )]);
        assert_eq!(
            found,
            Some(("zz-fabprov-nvidia.conf".into(), format!("options nvidia {OURS}RmB=2;\"\n")))
        );
    }

    #[test]
    fn a_packaged_file_is_not_hidden() {
        let found =
            written(&[("/lib/modprobe.d/nvidia.conf", "softdep nvidia post: nvidia-uvm\n")]);
        assert_eq!(found.unwrap().0, "zz-fabprov-nvidia.conf");
    }

    #[test]
    fn the_same_settings_in_other_words_are_no_change() {
        let text = "options nvidia NVreg_RegistryDwords=\"A=1; PeerMappingOverride=0x1\" NVreg_EnableStreamMemOPs=0x1\n";
        assert_eq!(written(&[("/etc/modprobe.d/ibgda.conf", text)]), None);
    }
}
