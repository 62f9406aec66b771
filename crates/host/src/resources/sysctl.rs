//! `sysctl`: kernel settings, now and after every boot.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Action, Context, Diff, Lock, Resource, Situation};
use crate::system::files::IoContext;
use crate::system::text::{TextFile, append, is_plain_name};

/// Read after `99-sysctl.conf`, which is /etc/sysctl.conf.
const CONFIG: &str = "/etc/sysctl.d/99-zz-fabprov.conf";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sysctl(BTreeMap<String, Value>);

/// TOML reads an unquoted `vm.swappiness` as nested tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum Value {
    Text(String),
    Integer(i64),
    Nested(Sysctl),
}

pub struct State {
    config: TextFile,
    live: BTreeMap<String, String>,
}

/// In a name, dots separate folders and a slash stands for a dot, as in `eth0/100`.
fn kernel_path(name: &str) -> PathBuf {
    name.split('.')
        .fold("/proc/sys".into(), |path: PathBuf, part| path.join(part.replace('/', ".")))
}

fn squeeze(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Sysctl {
    fn settings(&self) -> Vec<(String, String)> {
        let flatten = |(name, value): (&String, &Value)| match value {
            Value::Text(text) => vec![(name.clone(), squeeze(text))],
            Value::Integer(number) => vec![(name.clone(), number.to_string())],
            Value::Nested(inner) => inner
                .settings()
                .into_iter()
                .map(|(rest, value)| (format!("{name}.{rest}"), value))
                .collect(),
        };
        self.0.iter().flat_map(flatten).collect()
    }
}

impl Resource for Sysctl {
    type State = State;

    const NEEDS_ROOT: bool = true;

    fn check(&self) -> Result<()> {
        let is_name = |name: &str| {
            name.contains('.') && name.split('.').all(|part| is_plain_name(part, "_-/"))
        };
        match self.settings().into_iter().find(|(name, _)| !is_name(name)) {
            Some((name, _)) => Err(Error::new(format!("{name:?} is not a kernel setting"))
                .hint("write settings as `sysctl = { \"vm.swappiness\" = 10 }`")),
            None => Ok(()),
        }
    }

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Path(CONFIG.into())]
    }

    fn observe(&self, _: &Context) -> Result<State> {
        let read = |(name, _): (String, String)| {
            let path = kernel_path(&name);
            let value = std::fs::read_to_string(&path).at("read", &path);
            Ok((
                name,
                squeeze(&value.map_err(|error| {
                    error.hint("check the name with `sysctl -a`; its module may not be loaded")
                })?),
            ))
        };
        Ok(State {
            config: TextFile::read(CONFIG)?,
            live: self.settings().into_iter().map(read).collect::<Result<_>>()?,
        })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let mut config = state.config.text().to_owned();
        for (name, value) in self.settings() {
            // Live first: a value that the kernel refuses is then never saved.
            if let Some(live) = state.live.get(&name).filter(|live| **live != value) {
                diff.act(
                    format!("{name}: {live} → {value}"),
                    Action::SetKernelValue(kernel_path(&name), value.clone()),
                );
            }
            let wanted = format!("{name} = {value}");
            let sets_it = |line: &&str| line.split('=').next().map(str::trim) == Some(&name);
            if !config.lines().filter(sets_it).eq([wanted.as_str()]) {
                config = append(
                    &config.split_inclusive('\n').filter(|line| !sets_it(line)).collect::<String>(),
                    &wanted,
                );
            }
        }
        diff.edit(&state.config, &config);
        diff.if_stuck = Some("write the value as the kernel prints it".into());
        Ok(diff)
    }
}
