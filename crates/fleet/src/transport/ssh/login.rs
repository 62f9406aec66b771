//! Logging in with the user's keys: from files, from an agent, and with certificates.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fabprov_model::error::{Context, Error, Result};
use parking_lot::Mutex;
use russh::client::{Handle, Handler};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};

use super::failure::Failure;
use crate::events::Question;
use crate::transport::operator::Operator;
use crate::transport::route::Route;

/// The key files, each read once a run. One that has a passphrase is asked about once, and only when
/// nothing else gets in.
pub struct Keys {
    operator: Arc<Operator>,
    loaded: Mutex<HashMap<PathBuf, Result<Arc<PrivateKey>, Unusable>>>,
    asking: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
enum Unusable {
    Locked,
    Because(String),
}

impl Keys {
    pub fn new(operator: Arc<Operator>) -> Self {
        Self { operator, loaded: Mutex::default(), asking: tokio::sync::Mutex::default() }
    }

    fn get(&self, path: &Path) -> Result<Arc<PrivateKey>, Unusable> {
        let load = || match russh::keys::load_secret_key(path, None) {
            Err(russh::keys::Error::KeyIsEncrypted) => Err(Unusable::Locked),
            loaded => loaded.map(Arc::new).map_err(|why| Unusable::Because(why.to_string())),
        };
        self.loaded.lock().entry(path.into()).or_insert_with(load).clone()
    }

    /// Afterwards the key is either usable or known not to be.
    pub async fn unlock(&self, path: &Path) {
        let _turn = self.asking.lock().await;
        if let Err(Unusable::Locked) = self.get(path) {
            let file = path.to_owned();
            let passphrase = self.operator.ask(Question::Passphrase(file.clone())).await;
            let decrypt = move || {
                let passphrase = passphrase.ok_or("it needs its passphrase, or `ssh-add`")?;
                russh::keys::load_secret_key(file, Some(&passphrase))
                    .map_err(|_| "the passphrase is wrong")
            };
            let key =
                tokio::task::spawn_blocking(decrypt).await.unwrap_or(Err("it could not be read"));
            self.loaded.lock().insert(
                path.into(),
                key.map(Arc::new).map_err(|why| Unusable::Because(why.into())),
            );
        }
    }
}

enum Credential {
    File(Arc<PrivateKey>, Option<Box<Certificate>>),
    Agent(Box<AgentIdentity>),
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Named keys come first, because sshd allows only six tries.
fn credentials(
    route: &Route,
    keys: &Keys,
    locked: &mut Option<PathBuf>,
    mut held: Vec<AgentIdentity>,
    notes: &mut Vec<String>,
) -> Vec<Credential> {
    let mut found = Vec::new();
    let mut seen = Vec::new();
    for path in route.identity_files.iter().filter(|path| path.exists()) {
        if seen.contains(&path) {
            continue;
        }
        seen.push(path);
        let private = keys.get(path);
        let public = private.as_ref().map(|key| key.public_key().clone()).ok().or_else(|| {
            [with_suffix(path, ".pub"), path.clone()]
                .iter()
                .find_map(|path| russh::keys::load_public_key(path).ok())
        });
        let is_this = |key: &russh::keys::ssh_key::public::KeyData| {
            public.as_ref().map(PublicKey::key_data) == Some(key)
        };
        let in_agent: Vec<_> =
            held.extract_if(.., |identity| is_this(identity.public_key().key_data())).collect();
        match private {
            Ok(key) if in_agent.is_empty() => {
                let files =
                    route.certificate_files.iter().cloned().chain([with_suffix(path, "-cert.pub")]);
                let certificates = files
                    .filter_map(|file| russh::keys::load_openssh_certificate(file).ok())
                    .filter(|certificate| is_this(certificate.public_key()));
                found
                    .extend(certificates.map(|certificate| {
                        Credential::File(key.clone(), Some(certificate.into()))
                    }));
                found.push(Credential::File(key, None));
                notes.push(path.display().to_string());
            }
            Err(Unusable::Locked) if in_agent.is_empty() => {
                *locked = locked.take().or(Some(path.clone()))
            }
            Err(Unusable::Because(why)) if in_agent.is_empty() => {
                notes.push(format!("not {} ({why})", path.display()))
            }
            _ => notes.push(format!("{} in the agent", path.display())),
        }
        found.extend(in_agent.into_iter().map(|identity| Credential::Agent(identity.into())));
    }
    if !route.identities_only && !held.is_empty() {
        notes.push(format!("{} more in the agent", held.len()));
        found.extend(held.into_iter().map(|identity| Credential::Agent(identity.into())));
    }
    found
}

pub async fn log_in<H: Handler>(
    connection: &mut Handle<H>,
    route: &Route,
    keys: &Keys,
) -> Result<(), Failure> {
    let mut agent = match &route.agent_socket {
        Some(socket) => AgentClient::connect_uds(socket).await.ok(),
        None => None,
    };
    let held = match &mut agent {
        Some(agent) => agent.request_identities().await.unwrap_or_default(),
        None => Vec::new(),
    };
    let (user, mut notes, mut locked) = (&route.user, Vec::new(), None);
    // Without a hash, an RSA signature would use SHA-1, which OpenSSH 8.8 and later refuse.
    let hash = |key: &PublicKey| key.algorithm().is_rsa().then_some(HashAlg::Sha512);
    for credential in credentials(route, keys, &mut locked, held, &mut notes) {
        let answer = match (credential, &mut agent) {
            (Credential::File(key, certificate), _) => {
                let key = PrivateKeyWithHashAlg::new(key.clone(), hash(key.public_key()));
                match certificate {
                    Some(certificate) => {
                        connection.authenticate_openssh_cert(user, key, *certificate).await
                    }
                    None => connection.authenticate_publickey(user, key).await,
                }
                .context("logging in")
            }
            (Credential::Agent(identity), Some(agent)) => {
                let hash = hash(&identity.public_key());
                match *identity {
                    AgentIdentity::PublicKey { key, .. } => {
                        connection.authenticate_publickey_with(user, key, hash, agent).await
                    }
                    AgentIdentity::Certificate { certificate, .. } => {
                        connection
                            .authenticate_certificate_with(user, certificate, hash, agent)
                            .await
                    }
                }
                .context("logging in through the SSH agent")
            }
            (Credential::Agent(_), None) => continue,
        };
        if answer?.success() {
            return Ok(());
        }
    }
    if let Some(key) = locked {
        return Err(Failure::Locked(key));
    }
    let tried = if notes.is_empty() {
        "no key was found".into()
    } else {
        format!("tried {}", notes.join("; "))
    };
    Err(Error::new(format!("{} refused the login as {user}: {tried}", route.host))
        .hint("set `user` and `identity_file` under [ssh], or load the key with `ssh-add`")
        .into())
}
