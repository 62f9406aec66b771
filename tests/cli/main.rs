//! The commands that need no host.

mod bad_input;
mod docs;
mod folder;
mod init;
mod runs;
mod values;
