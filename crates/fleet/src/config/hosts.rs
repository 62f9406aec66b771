//! A host of the inventory, and how to log in to it.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use fabprov_host::system::text::is_plain_name;
use fabprov_model::error::{Error, Result};
use serde::Deserialize;

use super::Interval;
use super::document::Node;
use super::template::Vars;

pub const MAX_HOSTS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostKeys {
    AcceptNew,
    Strict,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SshClient {
    #[default]
    Builtin,
    /// The system's `ssh`.
    Openssh,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct SshSettings {
    pub client: Option<SshClient>,
    pub user: Option<String>,
    pub port: Option<NonZeroU16>,
    pub identity_file: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub host_keys: Option<HostKeys>,
    pub jump: Option<String>,
    pub connect_timeout: Option<Interval>,
    /// An OpenSSH config file to use instead of ~/.ssh/config.
    pub config: Option<PathBuf>,
}

impl SshSettings {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let mut settings: Self = node.decode()?;
        let at = |key| node.get(key).unwrap_or(node).span.clone();
        for (key, path) in [
            ("identity_file", &mut settings.identity_file),
            ("known_hosts", &mut settings.known_hosts),
            ("config", &mut settings.config),
        ] {
            let Some(path) = path else { continue };
            *path = path.strip_prefix("~").map_or_else(
                |_| node.span.source.folder.join(&*path),
                |rest| fabprov_host::system::home().join(rest),
            );
            if key != "known_hosts" && !Path::exists(path) {
                return Err(at(key)
                    .error(format!("there is no file {}", path.display()))
                    .hint(format!("correct `{key}`, or leave it out to use what ssh would")));
            }
        }
        for (key, value, punctuation) in
            [("user", &settings.user, "._-@\\"), ("jump", &settings.jump, "._-@:,[]/")]
        {
            if let Some(value) = value
                .as_ref()
                .filter(|value| !is_plain_name(value.trim_start_matches(['_', '[']), punctuation))
            {
                return Err(at(key)
                    .error(format!("{value:?} can't be a `{key}`"))
                    .hint("it holds a space or another stray character"));
            }
        }
        Ok(settings)
    }

    pub(super) fn or(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            client: self.client.or(base.client),
            user: self.user.or(base.user),
            port: self.port.or(base.port),
            identity_file: self.identity_file.or(base.identity_file),
            known_hosts: self.known_hosts.or(base.known_hosts),
            host_keys: self.host_keys.or(base.host_keys),
            jump: self.jump.or(base.jump),
            connect_timeout: self.connect_timeout.or(base.connect_timeout),
            config: self.config.or(base.config),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Host {
    pub name: String,
    pub address: String,
    pub fabric_address: Option<String>,
    pub groups: Vec<String>,
    /// The adapter for each GPU, instead of the one that the host's topology gives.
    pub hcas: Option<Vec<String>>,
    /// The group of hosts with which it shares its leaves.
    pub unit: Option<String>,
    pub ssh: SshSettings,
    /// Those of its groups, then its own.
    pub(super) vars: Vars,
    /// Which of the project's lists of playbooks is its own.
    pub(super) lineup: usize,
}

impl Host {
    /// One that no table describes.
    pub(super) fn bare(name: &str, address: &str) -> Self {
        let (fabric_address, groups, hcas, ssh, vars, lineup) = Default::default();
        Self {
            name: name.into(),
            address: address.into(),
            fabric_address,
            groups,
            hcas,
            unit: None,
            ssh,
            vars,
            lineup,
        }
    }
}

pub(super) fn check_address(address: &str) -> Result<()> {
    match address.parse::<std::net::IpAddr>().is_ok() || is_plain_name(address, "._-") {
        true => Ok(()),
        false => Err(Error::new(format!("{address:?} is not a host name or an IP address"))
            .hint("the login goes in `user`, and the port in `port`")),
    }
}

/// The items of `gpu[01-04,07],login`.
pub fn split_host_list(list: &str) -> impl Iterator<Item = &str> {
    let mut in_range = false;
    let is_separator = move |c: char| {
        in_range = c == '[' || (in_range && c != ']');
        c == ',' && !in_range
    };
    list.split(is_separator).map(str::trim)
}

/// A list as Slurm writes it: `gpu[01-16],rack[1,3]-gpu[1-4],login`.
pub fn expand_hosts(list: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for pattern in split_host_list(list.trim_end_matches([',', ' '])) {
        names.extend(expand_ranges(pattern)?);
        if names.len() > MAX_HOSTS {
            return Err(Error::new(format!("the list is over the limit of {MAX_HOSTS} hosts")));
        }
    }
    Ok(names)
}

/// Leading zeros set the width.
fn expand_ranges(pattern: &str) -> Result<Vec<String>> {
    let bad = |why: &str| {
        Error::new(format!("the range in {pattern:?} {why}"))
            .hint("write a range as gpu[01-16] or gpu[1,3,5-8]")
    };
    let mut names = vec![String::new()];
    let mut rest = pattern;
    while let Some((text, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']').ok_or_else(|| bad("is not closed"))?;
        let mut numbers = Vec::new();
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once(['-', ':']).unwrap_or((range, range));
            let (low, high) = first
                .parse::<usize>()
                .ok()
                .zip(last.parse::<usize>().ok())
                .filter(|(low, high)| low <= high)
                .ok_or_else(|| bad("is not from a number up to another"))?;
            if (high - low).saturating_add(numbers.len() + 1).saturating_mul(names.len())
                > MAX_HOSTS
            {
                return Err(bad(&format!("is over the limit of {MAX_HOSTS} hosts")));
            }
            numbers.extend(
                (low..=high).map(|number| format!("{number:0width$}", width = first.len().min(20))),
            );
        }
        names = names
            .iter()
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
        rest = after;
    }
    names
        .into_iter()
        .map(|name| name + rest)
        .map(|name| check_address(&name).map(|()| name))
        .collect()
}

/// Names with runs folded into ranges, in the form that `--limit` takes: `gpu[01-03,07],login`.
pub fn host_list<S: AsRef<str>>(names: &[S]) -> String {
    let mut families: Vec<(&str, &str, Vec<&str>)> = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        let end = name.rfind(|c: char| c.is_ascii_digit()).map_or(0, |digit| digit + 1);
        let stem = name[..end].trim_end_matches(|c: char| c.is_ascii_digit());
        let (number, suffix) = (&name[stem.len()..end], &name[end..]);
        match families
            .iter_mut()
            .find(|family| !number.is_empty() && (family.0, family.1) == (stem, suffix))
        {
            Some(family) => family.2.push(number),
            None => families.push((stem, suffix, vec![number])),
        }
    }
    let follows = |a: &&str, b: &&str| {
        a.parse::<u128>()
            .is_ok_and(|number| format!("{:01$}", number.saturating_add(1), a.len()) == *b)
    };
    let fold = |(stem, suffix, numbers): &(&str, &str, Vec<&str>)| match &numbers[..] {
        [only] => format!("{stem}{only}{suffix}"),
        _ => {
            let runs = numbers.chunk_by(follows).map(|run| {
                if run.len() == 1 {
                    run[0].into()
                } else {
                    format!("{}-{}", run[0], run[run.len() - 1])
                }
            });
            format!("{stem}[{}]{suffix}", runs.collect::<Vec<String>>().join(","))
        }
    };
    families.iter().map(fold).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_hosts_fold() {
        let names =
            ["gpu08", "gpu09", "gpu10", "gpu12", "login", "n9.example", "n10.example", "x1"];
        assert_eq!(host_list(&names), "gpu[08-10,12],login,n[9-10].example,x1");
    }

    #[test]
    fn ranges_expand() {
        assert_eq!(
            expand_hosts("gpu[08-10].example").unwrap(),
            ["gpu08.example", "gpu09.example", "gpu10.example"]
        );
        assert_eq!(expand_hosts("r[1,3]n[9:10]").unwrap(), ["r1n9", "r1n10", "r3n9", "r3n10"]);
        assert_eq!(expand_hosts("a[1,3], b,c[1-2]").unwrap(), ["a1", "a3", "b", "c1", "c2"]);
        assert_eq!(expand_hosts("2001:db8::1").unwrap(), ["2001:db8::1"]);
    }

    #[test]
    fn bad_ranges_and_names_are_refused() {
        for pattern in [
            "g[2-1]",
            "g[1-",
            "g[a-c]",
            "g[0-18446744073709551615]",
            "g[1-200]x[1-200]",
            "-oProxyCommand=x",
            "a b",
            "me@a",
            "",
        ] {
            assert!(expand_hosts(pattern).is_err(), "{pattern}");
        }
    }
}
