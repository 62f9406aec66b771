//! `ssh_mesh`: passwordless SSH among the hosts, host keys included.
//!
//! Keys are gathered once and each host writes its own files once. A line that fabprov wrote ends
//! in `fabprov:PEER`, and only that peer's new key ever replaces it.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Context, Diff, Lock, Offer, Peer, Resource, Role, Situation};
use crate::system::files::{Attributes, IoContext, Mode};
use crate::system::process::Runner;
use crate::system::text::{Block, Position, TextFile, append};

/// The types whose files `ssh` tries without being told to.
const KEY_TYPES: [&str; 3] = ["ed25519", "ecdsa", "rsa"];
const FILES: [&str; 3] = ["authorized_keys", "known_hosts", "config"];
const TAG: &str = "fabprov:";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SshMesh {}

fn ssh_folder() -> PathBuf {
    crate::system::home().join(".ssh")
}

fn key_path(key_type: &str) -> PathBuf {
    ssh_folder().join(format!("id_{key_type}"))
}

/// The public half of the first key that needs no passphrase.
fn usable_key(runner: &Runner) -> Result<Option<String>> {
    for path in KEY_TYPES.map(key_path).into_iter().filter(|path| path.exists()) {
        let derived = runner
            .muted()
            .try_run(runner.tool("ssh-keygen").args(["-y", "-P", "", "-f"]).arg(path))?;
        if derived.status.success() {
            return Ok(Some(
                derived.text().split_whitespace().take(2).collect::<Vec<_>>().join(" "),
            ));
        }
    }
    Ok(None)
}

fn create_key(runner: &Runner) -> Result<()> {
    let is_free = |key_type: &&str| {
        [key_path(key_type), key_path(key_type).with_extension("pub")]
            .iter()
            .all(|path| path.symlink_metadata().is_err())
    };
    let key_type = KEY_TYPES.into_iter().find(is_free).ok_or_else(|| {
        Error::new(
            "every default key in ~/.ssh is there but unusable, and none is ever overwritten",
        )
        .hint("move one away, or remove its passphrase")
    })?;
    let folder = ssh_folder();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).at("create", &folder)?;
    let staging = tempfile::tempdir_in(&folder).at("write in", &folder)?;
    let (new, path) = (staging.path().join("key"), key_path(key_type));
    runner.run(runner.tool("ssh-keygen").args(["-q", "-N", "", "-t", key_type, "-f"]).arg(&new))?;
    // A link fails if the name is taken, as it is when another host shares this home and was first.
    match fs::hard_link(&new, &path) {
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked
            .and_then(|()| fs::rename(new.with_extension("pub"), path.with_extension("pub")))
            .at("create", &path),
    }
}

/// Drops our outdated lines for these peers, and adds the entries that no line gives yet.
fn merge(text: &str, entries: &[(&Peer, String)]) -> String {
    let current: HashMap<_, _> =
        entries.iter().map(|(peer, entry)| (peer.name.as_str(), entry.as_str())).collect();
    let is_outdated = |line: &&str| {
        let tagged = line
            .trim_end()
            .rsplit_once(' ')
            .and_then(|(entry, tag)| Some((entry, tag.strip_prefix(TAG)?)));
        tagged.is_some_and(|(entry, peer)| current.get(peer).is_some_and(|wanted| *wanted != entry))
    };
    let kept: String = text.split_inclusive('\n').filter(|line| !is_outdated(line)).collect();
    // An entry is two words in authorized_keys, perhaps behind options, and three in known_hosts.
    let mut present = HashSet::new();
    for line in kept.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let words: Vec<_> = line.split_whitespace().collect();
        present.extend(words.windows(2).chain(words.windows(3)).map(|words| words.join(" ")));
    }
    let missing = entries.iter().filter(|(_, entry)| present.insert(entry.clone()));
    let added: String =
        missing.map(|(peer, entry)| format!("{entry} {TAG}{}\n", peer.name)).collect();
    if added.is_empty() { kept } else { append(&kept, &added) }
}

fn known_hosts_entry(peer: &Peer) -> Option<String> {
    let mut names = vec![peer.name.clone(), peer.address.clone()];
    names.dedup();
    if peer.ssh_port != 22 {
        names = names.iter().map(|name| format!("[{name}]:{}", peer.ssh_port)).collect();
    }
    Some(format!("{} {}", names.join(","), peer.host_key.as_ref()?))
}

impl Resource for SshMesh {
    type State = [TextFile; 3];

    const ROLE: Role = Role::CrossHost;

    fn locks(&self, home: &Path) -> Vec<Lock> {
        FILES.map(|file| Lock::Path(home.join(".ssh").join(file))).into()
    }

    fn offer(&self, Context { runner, situation }: &Context) -> Result<Offer> {
        let mut user_key = usable_key(runner)?;
        if user_key.is_none() && situation.applying {
            create_key(runner)?;
            user_key = usable_key(runner)?;
        }
        Ok(Offer { user_key, ..Offer::default() })
    }

    fn observe(&self, _: &Context) -> Result<Self::State> {
        let [authorized, known, config] = FILES.map(|file| TextFile::read(ssh_folder().join(file)));
        Ok([authorized?, known?, config?])
    }

    fn diff(
        &self,
        [authorized, known, config]: &Self::State,
        situation: &Situation,
    ) -> Result<Diff> {
        let peers = &situation.peers;
        let mut diff = Diff::default();
        let keyless = peers.iter().filter(|peer| peer.offer.user_key.is_none()).count();
        if keyless > 0 {
            diff.change(match keyless {
                1 => "authorize the key that 1 host will generate".to_owned(),
                _ => format!("authorize the keys that {keyless} hosts will generate"),
            });
        }
        let entries = |entry: fn(&Peer) -> Option<String>| -> Vec<_> {
            peers.iter().filter_map(|peer| Some((peer, entry(peer)?))).collect()
        };
        let private_if_new = |file: &TextFile| Attributes {
            mode: file.content.is_none().then_some(Mode(0o600)),
            owner: None,
        };
        diff.edit_as(
            authorized,
            &merge(authorized.text(), &entries(|peer| peer.offer.user_key.clone())),
            private_if_new(authorized),
        );
        diff.edit(known, &merge(known.text(), &entries(known_hosts_entry)));

        let own_user = peers.iter().find(|peer| peer.name == situation.host).map(|peer| &peer.user);
        let mut edited = config.clone();
        for peer in peers.iter().filter(|peer| peer.ssh_port != 22 || Some(&peer.user) != own_user)
        {
            let Peer { name, address, ssh_port, user, .. } = peer;
            let block =
                Block { name: &format!("peer {name}"), comment: "#", position: Position::Bottom };
            let entry = format!(
                "Host {name} {address}\n  HostName {address}\n  Port {ssh_port}\n  User {user}\nHost *"
            );
            edited.content = Some(block.set(&edited, Some(&entry))?);
        }
        diff.edit_as(config, edited.text(), private_if_new(config));
        Ok(diff)
    }

    /// Each host logs in to the next, which tries every host as client and as server once.
    fn confirm(&self, Context { runner, situation }: &Context) -> Result<()> {
        let peers = &situation.peers;
        let Some(own) = peers.iter().position(|peer| peer.name == situation.host) else {
            return Ok(());
        };
        let next = &peers[(own + 1) % peers.len()];
        let mut ssh = runner.tool("ssh");
        ssh.args(
            [
                "BatchMode=yes",
                "StrictHostKeyChecking=yes",
                "UpdateHostKeys=no",
                "ConnectTimeout=30",
            ]
            .map(|option| format!("-o{option}")),
        );
        let login =
            runner.try_run(ssh.env_remove("SSH_AUTH_SOCK").args(["--", &next.address, "true"]))?;
        login.success(&format!("the keys are in place, but `ssh {}` ({})", next.address, next.name)).map(drop).map_err(|error| {
            error.hint(format!("check `fabric_address`, the firewall on port {}, and that the home and ~/.ssh there are not writable by others", next.ssh_port))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(text: &str, keys: &[(&str, &str)]) -> String {
        let peers: Vec<_> =
            keys.iter().map(|(name, _)| Peer { name: (*name).into(), ..Peer::default() }).collect();
        let entries: Vec<_> =
            peers.iter().zip(keys).map(|(peer, (_, key))| (peer, (*key).to_owned())).collect();
        let once = merge(text, &entries);
        assert_eq!(merge(&once, &entries), once);
        once
    }

    #[test]
    fn a_key_is_never_glued_to_an_unfinished_line() {
        assert_eq!(merged("t MINE me", &[("a", "t A")]), "t MINE me\nt A fabprov:a\n");
    }

    #[test]
    fn a_key_with_options_counts_but_a_comment_does_not() {
        let text = "from=\"x\" t A old\n# t B\n";
        assert_eq!(merged(text, &[("a", "t A"), ("b", "t B")]), format!("{text}t B fabprov:b\n"));
    }

    #[test]
    fn only_a_present_peer_s_own_line_is_replaced() {
        assert_eq!(
            merged("t OLD fabprov:a\nt B fabprov:b\n", &[("a", "t NEW")]),
            "t B fabprov:b\nt NEW fabprov:a\n"
        );
    }

    #[test]
    fn hosts_that_share_a_home_share_a_line() {
        assert_eq!(merged("", &[("a", "t K"), ("b", "t K")]), "t K fabprov:a\n");
    }
}
