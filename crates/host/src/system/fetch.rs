//! Downloads over HTTP and HTTPS, with the host's own certificate authorities.

use std::fmt::{self, Display};
use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fabprov_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use ureq::http::Uri;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use super::files::IoContext;
use super::process::Runner;

const CONNECT_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Url(String);

impl TryFrom<String> for Url {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse::<Uri>() {
            Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(Self(text)),
            _ => Err(format!("{text:?} is not an http or https URL")),
        }
    }
}

impl Url {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Leaves out the password and the query, which may hold a token.
impl Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let uri: Uri = self.0.parse().unwrap_or_default();
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        write!(f, "{}://{host}{}", uri.scheme_str().unwrap_or_default(), uri.path())
    }
}

/// A SHA-256 digest, in lower-case hex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Checksum(String);

impl TryFrom<String> for Checksum {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let digits = text.trim().trim_start_matches("sha256:").to_ascii_lowercase();
        if digits.len() != 64 || !digits.chars().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(format!("{text:?} is not the 64 hex digits that `sha256sum` prints"));
        }
        Ok(Self(digits))
    }
}

impl Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Checksum {
    pub fn of_file(path: &Path) -> Result<Self> {
        let mut file = File::open(path).at("read", path)?;
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        loop {
            match file.read(&mut buffer).at("read", path)? {
                0 => return Ok(Self(data_encoding::HEXLOWER.encode(&hasher.finalize()))),
                count => hasher.update(&buffer[..count]),
            }
        }
    }

    pub fn verify(&self, found: &Self, of_what: impl Display) -> Result<()> {
        if self == found {
            return Ok(());
        }
        Err(Error::new(format!("the SHA-256 of {of_what} is {found}, not {self}"))
            .hint("check the URL and `sha256`; if the file was meant to change, update `sha256`"))
    }
}

/// The task's `env` outranks the login's environment.
fn variable(name: &str, runner: &Runner) -> Option<String> {
    let names = [name.to_owned(), name.to_ascii_uppercase()];
    let own = names.iter().find_map(|name| runner.env().get(name).cloned());
    own.or_else(|| names.iter().find_map(|name| std::env::var(name).ok()))
}

/// ureq judges each redirect by `no_proxy`. As for curl and pip, a name there also stands for all
/// that are below it.
fn with_exceptions(address: &str, no_proxy: &str) -> Result<Proxy, ureq::Error> {
    let plain = Proxy::new(address)?;
    let mut proxy = Proxy::builder(plain.protocol()).host(plain.host()).port(plain.port());
    if let Some(name) = plain.username() {
        proxy = proxy.username(name).password(plain.password().unwrap_or_default());
    }
    for entry in no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        proxy = proxy.no_proxy(entry).no_proxy(&format!(".{entry}"));
    }
    proxy.build()
}

fn proxy(url: &Url, runner: &Runner) -> Result<Option<Proxy>> {
    let name = if url.0.starts_with("https:") { "https_proxy" } else { "http_proxy" };
    let no_proxy = variable("no_proxy", runner).unwrap_or_default();
    let address = variable(name, runner).or_else(|| variable("all_proxy", runner));
    let proxy = address.filter(|it| !it.is_empty()).map(|it| with_exceptions(&it, &no_proxy));
    proxy.transpose().with_context(|| format!("{name} is not a proxy's URL"))
}

#[expect(deprecated, reason = "aws-lc, the other provider, adds megabytes to every agent upload")]
fn client(url: &Url, runner: &Runner) -> Result<Agent> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(CONNECT_LIMIT))
        .timeout_global(Some(runner.time_left()))
        .proxy(proxy(url, runner)?);
    Ok(config.build().into())
}

/// Downloads to a temporary file in `folder`, which is gone again if anything fails.
pub fn to_file(
    url: &Url,
    checksum: Option<&Checksum>,
    folder: &Path,
    runner: &Runner,
) -> Result<NamedTempFile> {
    let failed = |why: &dyn Display| {
        Error::new(format!("cannot download {url}: {why}")).hint(
            "check the URL, and that the host reaches it; behind a proxy, set https_proxy in `env`",
        )
    };
    runner.report(format!("downloading {url}"));
    let mut file = tempfile::Builder::new()
        .prefix(".fabprov-")
        .permissions(Permissions::from_mode(0o600))
        .tempfile_in(folder)
        .at("write in", folder)?;
    let response = client(url, runner)?.get(&url.0).call().map_err(|why| failed(&why))?;
    let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 1 << 16]);
    loop {
        match body.read(&mut buffer).map_err(|why| failed(&why))? {
            0 => break,
            count => file.write_all(&buffer[..count]).at("write in", folder)?,
        }
    }
    if let Some(checksum) = checksum {
        checksum.verify(&Checksum::of_file(file.path())?, url)?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_secrets() {
        let url = Url::try_from("https://me:word@files.example:8443/a.tar?token=1".to_owned());
        assert_eq!(url.unwrap().to_string(), "https://files.example:8443/a.tar");
        for text in ["files.example/a", "ftp://files.example/a", "http://a b", ""] {
            assert!(Url::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn the_task_s_env_chooses_the_proxy_and_the_hosts_that_go_round_it() {
        let url = Url::try_from("https://files.Site.example/a".to_owned()).unwrap();
        for (no_proxy, is_direct) in [
            ("", false),
            ("ite.example,files", false),
            ("localhost, site.example", true),
            (".site.example", true),
            ("*.site.example", true),
            ("files.site.example", true),
            ("*", true),
        ] {
            let env =
                [("HTTPS_PROXY", "http://me:word@proxy.example:3128"), ("no_proxy", no_proxy)];
            let env = env.map(|(name, value)| (name.into(), value.into())).into();
            let found = proxy(&url, &Runner::new(CONNECT_LIMIT, env, Arc::new(drop))).unwrap();
            let found = found.unwrap();
            assert_eq!((found.port(), found.password()), (3128, Some("word")));
            assert_eq!(found.is_no_proxy(&url.0.parse().unwrap()), is_direct, "{no_proxy}");
        }
    }

    #[test]
    fn a_checksum_is_taken_as_ansible_and_sha256sum_write_it() {
        let digits = "ab".repeat(32);
        for text in [format!("sha256:{digits}"), digits.to_uppercase(), format!("{digits}\n")] {
            assert_eq!(Checksum::try_from(text).unwrap().0, digits);
        }
        assert!(Checksum::try_from("ab".repeat(16)).is_err());
    }
}
