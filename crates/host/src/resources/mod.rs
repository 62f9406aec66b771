//! The task kinds. Each reads the host, works out changes in a pure function, and applies them.
//!
//! They run in the agent and know nothing of SSH, terminals or scheduling. To add a kind, write a
//! [`Resource`] in a file of its own and add one line to `kinds!`.

mod action;
mod diff;
mod edited_file;
mod file_check;
mod modprobe_keys;
mod peers;
mod program;
mod resource;
mod rights;
mod situation;
mod step;
mod upload;

use action::Action;
pub use diff::{Change, Diff, Outputs};
pub use modprobe_keys::Modprobe;
pub use peers::{Offer, Peer};
use resource::{Context, Dispatch, Presence, Resource};
pub use resource::{Kind, Lock, Role, Treatment};
use serde::{Deserialize, Serialize};
pub use situation::{Converged, Situation};
pub use step::Step;
pub use upload::{Received, Upload};

macro_rules! kinds {
    ($($module:ident::$name:ident,)*) => {
        $(mod $module;)*

        /// One task's settings, with its templates filled in.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Spec {
            $($name($module::$name),)*
        }

        pub const KINDS: &[Kind] = &[$(Kind::of::<$module::$name>(stringify!($module)),)*];

        impl Spec {
            pub fn resource(&self) -> &dyn Dispatch {
                match self {
                    $(Self::$name(resource) => resource,)*
                }
            }
        }
    };
}

kinds! {
    apt::Apt,
    apt_repository::AptRepository,
    assert::Assert,
    block::Block,
    command::Command,
    directory::Directory,
    download::Download,
    file::File,
    git::Git,
    initramfs::Initramfs,
    line::Line,
    modprobe::Modprobe,
    mount::Mount,
    nvidia_driver::NvidiaDriver,
    pip::Pip,
    port_check::PortCheck,
    reboot::Reboot,
    service::Service,
    shell_env::ShellEnv,
    ssh_mesh::SshMesh,
    symlink::Symlink,
    sysctl::Sysctl,
    user::User,
}
