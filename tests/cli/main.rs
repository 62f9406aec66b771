//! The commands that need no host.

mod bad_input;
mod docs;
mod folder;
mod init;
mod layers;
mod runs;
mod values;
