//! Host keys, checked as OpenSSH checks them. russh's own check ignores `@revoked` and wildcards,
//! and takes a key of another type for an unknown host.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use data_encoding::BASE64;
use fabprov_host::system::files;
use fabprov_host::system::files::IoContext;
use fabprov_host::system::text::shell_word;
use fabprov_model::error::{Error, Result};
use hmac::{Hmac, KeyInit, Mac};
use parking_lot::Mutex;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use sha1::Sha1;
use wildmatch::WildMatch;

use crate::config::HostKeys;
use crate::transport::route::Route;

const AUTHORITY: &str = "@cert-authority";
const REVOKED: &str = "@revoked";

/// The files are read once a run. Keys that are accepted are also remembered here, so that one
/// can't change during a reboot even when the file is /dev/null.
#[derive(Default)]
pub struct KnownHosts(Mutex<HashMap<PathBuf, String>>);

struct Entry {
    marker: Option<String>,
    /// `None` for a type that can't be read, which still shows that the host is known.
    key: Option<PublicKey>,
    file: PathBuf,
    line: usize,
}

fn matches(patterns: &str, name: &str) -> bool {
    if let Some((salt, hash)) =
        patterns.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|'))
    {
        let [salt, hash] =
            [salt, hash].map(|part| BASE64.decode(part.as_bytes()).unwrap_or_default());
        return Hmac::<Sha1>::new_from_slice(&salt)
            .is_ok_and(|mac| mac.chain_update(name).verify_slice(&hash).is_ok());
    }
    let fits = |pattern: &str| WildMatch::new_case_insensitive(pattern).matches(name);
    patterns.split(',').any(fits)
        && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

fn entries_in(text: &str, file: &Path, name: &str) -> Vec<Entry> {
    let parse = |(index, line): (usize, &str)| {
        let mut words = line.split_whitespace().peekable();
        let marker = words.next_if(|word| word.starts_with('@')).map(String::from);
        words.next().filter(|patterns| !patterns.starts_with('#') && matches(patterns, name))?;
        let key = russh::keys::parse_public_key_base64(words.nth(1)?).ok();
        Some(Entry { marker, key, file: file.into(), line: index + 1 })
    };
    text.trim_start_matches('\u{feff}').lines().enumerate().filter_map(parse).collect()
}

fn fingerprint(key: &PublicKey) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}

/// `type base64`
pub fn key_text(key: &PublicKey) -> String {
    PublicKey::from(key.key_data().clone()).to_openssh().unwrap_or_default()
}

/// Whether the key is known; an error if it must be refused.
fn judge(entries: &[Entry], name: &str, key: &PublicKey) -> Result<bool> {
    let holds_it =
        |entry: &&Entry| entry.key.as_ref().is_some_and(|known| known.key_data() == key.key_data());
    let marked = |marker: Option<&'static str>| {
        entries.iter().filter(move |entry| entry.marker.as_deref() == marker)
    };
    let place = |entry: &Entry| format!("{}:{}", entry.file.display(), entry.line);
    if let Some(entry) = marked(Some(REVOKED)).find(holds_it) {
        return Err(Error::new(format!(
            "the host key of {name}, {}, is revoked at {}",
            fingerprint(key),
            place(entry)
        ))
        .hint("give the host a new key"));
    }
    if marked(None).any(|entry| holds_it(&entry)) {
        return Ok(true);
    }
    if let Some(entry) = marked(None).next() {
        let known = entry.key.as_ref().map_or("a key that can't be read".into(), fingerprint);
        let forget = format!(
            "ssh-keygen -R {} -f {}",
            shell_word(name),
            shell_word(&entry.file.to_string_lossy())
        );
        return Err(Error::new(format!(
            "the host key of {name} has changed\n  known:   {known} ({})\n  offered: {}",
            place(entry),
            fingerprint(key)
        ))
        .hint(format!("if the host was reimaged, and only then, forget the old key: {forget}")));
    }
    match marked(Some(AUTHORITY)).next() {
        Some(entry) => Err(Error::new(format!(
            "{name} shows no valid certificate from the authority at {}",
            place(entry)
        ))
        .hint(format!(
            "renew its certificate; or check its key, {}, and add that to known_hosts",
            fingerprint(key)
        ))),
        None => Ok(false),
    }
}

/// Whether an authority that is trusted for the host, and not revoked, vouches for it now.
fn is_vouched_for(entries: &[Entry], host: &str, certificate: &Certificate) -> bool {
    let marked = |marker: &'static str| {
        entries
            .iter()
            .filter(move |entry| entry.marker.as_deref() == Some(marker))
            .filter_map(|entry| entry.key.as_ref())
    };
    let is_revoked = marked(REVOKED).any(|key| {
        [certificate.signature_key(), certificate.public_key()].contains(&key.key_data())
    });
    let authorities: Vec<_> =
        marked(AUTHORITY).map(|key| key.fingerprint(HashAlg::Sha256)).collect();
    let principals = certificate.valid_principals();
    !is_revoked
        && certificate.cert_type().is_host()
        && certificate.critical_options().is_empty()
        && certificate.validate(&authorities).is_ok()
        && (principals.is_empty()
            || principals.iter().any(|principal| WildMatch::new(principal).matches(host)))
}

impl KnownHosts {
    fn entries(cache: &mut HashMap<PathBuf, String>, route: &Route) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in &route.known_hosts {
            if !cache.contains_key(file) {
                // An unreadable file is an error: taken for empty, it would let a changed key in.
                let bytes = if files::metadata(file)?.is_some() {
                    std::fs::read(file).at("read", file)?
                } else {
                    Vec::new()
                };
                cache.insert(file.clone(), String::from_utf8_lossy(&bytes).into());
            }
            entries.extend(entries_in(&cache[file], file, &route.known_as()));
            // As in OpenSSH, a marker for the bare name holds on every port.
            let of_any_port = (route.known_as() != route.certified_as())
                .then(|| entries_in(&cache[file], file, &route.certified_as()));
            entries
                .extend(of_any_port.into_iter().flatten().filter(|entry| entry.marker.is_some()));
        }
        Ok(entries)
    }

    /// The types to ask the host for first.
    pub fn known_types(&self, route: &Route) -> Result<Vec<Algorithm>> {
        let entries = Self::entries(&mut self.0.lock(), route)?.into_iter();
        Ok(entries
            .filter(|entry| entry.marker.is_none())
            .filter_map(|entry| Some(entry.key?.algorithm()))
            .collect())
    }

    pub fn has_authority(&self, route: &Route) -> Result<bool> {
        Ok(Self::entries(&mut self.0.lock(), route)?
            .iter()
            .any(|entry| entry.marker.as_deref() == Some(AUTHORITY)))
    }

    /// Gives the host's plain key. A certificate that is no good counts as that key.
    pub fn verify(&self, route: &Route, offered: &PublicKeyOrCertificate) -> Result<PublicKey> {
        let key = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.clone(),
            PublicKeyOrCertificate::Certificate(certificate) => {
                let key = certificate.public_key().clone().into();
                if is_vouched_for(
                    &Self::entries(&mut self.0.lock(), route)?,
                    &route.certified_as(),
                    certificate,
                ) {
                    return Ok(key);
                }
                key
            }
        };
        self.verify_key(route, &key).map(|()| key)
    }

    fn verify_key(&self, route: &Route, key: &PublicKey) -> Result<()> {
        let mut cache = self.0.lock();
        let name = route.known_as();
        if judge(&Self::entries(&mut cache, route)?, &name, key)? {
            return Ok(());
        }
        let Some(file) =
            route.known_hosts.first().filter(|_| route.host_keys == HostKeys::AcceptNew)
        else {
            return Err(Error::new(format!("the host key of {name}, {}, is not in known_hosts", fingerprint(key)))
                .hint("check it and add it, for example by logging in once with ssh; or set `host_keys = \"accept-new\"`"));
        };
        let text = cache.entry(file.clone()).or_default();
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        let line = format!("{gap}{name} {}\n", key_text(key));
        let append = || {
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(files::parent_of(file))?;
            File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
        };
        append().map_err(|error| {
            Error::new(format!("cannot save the host key of {name} in {}: {error}", file.display()))
                .hint("set `known_hosts` under [ssh] to a file that you can write")
        })?;
        text.push_str(&line);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::public::Ed25519PublicKey;

    use super::*;

    fn key(seed: u8) -> PublicKey {
        Ed25519PublicKey([seed; 32]).into()
    }

    /// `OURS` and `OTHER` stand for keys.
    fn verdict(text: &str, name: &str) -> String {
        let text = text.replace("OURS", &key_text(&key(1))).replace("OTHER", &key_text(&key(2)));
        match judge(&entries_in(&text, Path::new("file"), name), name, &key(1)) {
            Ok(known) => if known { "known" } else { "new" }.into(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn entries_are_matched_as_openssh_matches_them() {
        for (text, name, expected) in [
            ("a,node1\tOURS comment\r\n", "node1", "known"),
            ("node1 OTHER\nnode1 OURS\n", "node1", "known"),
            ("*.Example,!bad.example OURS", "gpu.example", "known"),
            ("*.example,!bad.example OTHER", "bad.example", "new"),
            ("node1 OTHER", "[node1]:2222", "new"),
            ("# node1 OTHER", "node1", "new"),
            ("# note\nnode1 OTHER", "node1", "(file:2)"),
            ("node1 ssh-future AAAA", "node1", "has changed"),
            ("node1 OURS\n@revoked * OURS", "node1", "is revoked at file:2"),
            ("@cert-authority * OTHER", "node1", "no valid certificate"),
        ] {
            let verdict = verdict(text, name);
            assert!(
                verdict == expected || expected.len() > 5 && verdict.contains(expected),
                "{text}: {verdict}"
            );
        }
    }
}
