//! Why a login failed, which decides whether it is tried again.

use std::path::PathBuf;

use fabprov_model::error::{Error, ErrorKind};

#[derive(Clone, Debug)]
pub enum Failure {
    /// Trying again can't help, and must not.
    HostKey(Error),
    /// The server hung up before the login.
    Dropped(Error),
    /// Only this key is left to try, and it has a passphrase.
    Locked(PathBuf),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self::Dropped(
            Error::new(format!("the SSH handshake failed: {error}"))
                .hint("check that this is sshd's port, and see its log"),
        )
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::HostKey(error) => error.of_kind(ErrorKind::HostKey),
            Failure::Dropped(error) | Failure::Other(error) => error,
            Failure::Locked(key) => Error::new(format!("{} needs its passphrase", key.display())),
        }
    }
}
