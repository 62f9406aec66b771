//! Whether the firmware would let the kernel load a module that DKMS has built on this host.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::system::{files, read_value};

const VARIABLES: &str = "sys/firmware/efi/efivars";
/// Where Ubuntu's DKMS and everyone else's keep the certificate that they sign with.
const CERTIFICATES: [&str; 2] = ["/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SecureBoot {
    pub enabled: bool,
    /// The certificate that DKMS signs with is among those that the kernel trusts.
    pub dkms_key_enrolled: bool,
}

impl SecureBoot {
    pub fn read(root: &Path) -> Self {
        // A variable's file is named NAME-GUID, and begins with four bytes of attributes.
        let variables = files::list(root.join(VARIABLES));
        let value = |name: &str| {
            let path =
                variables.iter().find(|path| files::name_of(path).starts_with(&format!("{name}-")));
            path.and_then(|path| Some(std::fs::read(path).ok()?.get(4..)?.to_vec()))
                .unwrap_or_default()
        };
        // `mokutil --disable-validation` sets the second.
        if value("SecureBoot") != [1] || value("MokSBStateRT") == [1] {
            return Self::default();
        }
        let trusted = [value("MokListRT"), value("db")].concat();
        let is_trusted = |path: &String| {
            let certificate =
                std::fs::read(root.join(path.trim_start_matches('/'))).unwrap_or_default();
            !certificate.is_empty() && memchr::memmem::find(&trusted, &certificate).is_some()
        };
        Self { enabled: true, dkms_key_enrolled: dkms_certificates(root).iter().any(is_trusted) }
    }

    pub fn allows_dkms(&self) -> bool {
        !self.enabled || self.dkms_key_enrolled
    }
}

fn dkms_certificates(root: &Path) -> Vec<String> {
    let configs = files::list(root.join("etc/dkms/framework.conf.d"));
    let configs = std::iter::once(root.join("etc/dkms/framework.conf")).chain(configs);
    let text = configs.filter_map(read_value).collect::<Vec<_>>().join("\n");
    match text.lines().rev().find_map(|line| line.trim().strip_prefix("mok_certificate=")) {
        Some(path) => vec![path.trim_matches(['"', '\'']).into()],
        None => CERTIFICATES.map(String::from).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dkms_is_allowed_unless_secure_boot_is_on_and_lacks_its_key() {
        let root = tempfile::tempdir().unwrap();
        let allows_after = |path: &str, content: &[u8]| {
            let path = root.path().join(path);
            files::create_parents(&path).unwrap();
            std::fs::write(path, content).unwrap();
            SecureBoot::read(root.path()).allows_dkms()
        };
        let variable =
            |name: &str| format!("{VARIABLES}/{name}-8be4df61-93ca-11d2-aa0d-00e098032b8c");
        assert!(allows_after(&variable("SecureBoot"), b"\x06\0\0\0\0"));
        assert!(!allows_after(&variable("SecureBoot"), b"\x06\0\0\0\x01"));
        assert!(!allows_after("var/lib/dkms/mok.pub", b"certificate"));
        assert!(allows_after(&variable("MokListRT"), b"\x06\0\0\0list of a certificate"));
        assert!(!allows_after("etc/dkms/framework.conf", b"mok_certificate=\"/root/own.der\"\n"));
        assert!(allows_after(&variable("MokSBStateRT"), b"\x06\0\0\0\x01"));
    }
}
