//! The commands that need no host.

mod bad_input;
mod docs;
mod folder;
mod imports;
mod init;
mod released_playbooks;
mod runs;
mod schemas;
mod selection;
mod site_keys;
mod templates;
mod values;
mod waivers;
