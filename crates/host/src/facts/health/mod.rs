//! What the `health` suite reads from a host's files. What needs NVML or verbs may hang, so a
//! benchmark worker reads that.

mod imex;
mod kernel_log;
mod links;
mod login;
mod machine;
mod pci;
pub mod reach;
mod software;
mod startup;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

pub use imex::Imex;
pub use kernel_log::{KernelLog, Occurrence, Xid};
pub use links::{Gid, Link};
pub use login::{Login, TopologyFile};
pub use machine::Machine;
pub use pci::{PciDevice, PcieLink};
use serde::{Deserialize, Serialize};
pub use software::{
    Checkout, Generation, Installed, Locations, Nccl, Nvshmem, Software, TestScript,
};
pub use startup::Startup;

/// A value, or the reason why it could not be read.
pub type Reading<T> = Result<T, String>;

/// For the few programs that are asked. Each answers in milliseconds unless something is stuck.
const PROGRAM_LIMIT: Duration = Duration::from_secs(15);

/// Ties each query to the type of its answer.
macro_rules! queries {
    ($($(#[$about:meta])* $name:ident($input:ty) -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Query { $($(#[$about])* $name($input),)* }

        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Readings { $($name(Box<$answer>),)* }

        $(impl TryFrom<Readings> for $answer {
            type Error = Readings;

            fn try_from(readings: Readings) -> Result<Self, Readings> {
                match readings {
                    Readings::$name(answer) => Ok(*answer),
                    other => Err(other),
                }
            }
        })*
    };
}

queries! {
    /// Root sees more. The ports' error counters are watched for this long.
    Machine(Duration) -> Machine,
    Login(Locations) -> Login,
    /// A host that has been up for longer than this is not looked at.
    Startup(Duration) -> Startup,
    Traffic(()) -> Traffic,
    Listen(u16) -> reach::Listening,
    Knock(reach::Knock) -> reach::Knocked,
}

/// The bytes that each port has sent. A port with no such counter is left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic(pub BTreeMap<String, u64>);

pub fn read(query: &Query) -> Readings {
    let root = Path::new("/");
    match query {
        Query::Machine(watch) => Readings::Machine(Machine::read(root, *watch).into()),
        Query::Login(locations) => {
            let env = crate::system::environment();
            Readings::Login(Login::read(root, &crate::system::home(), &env, locations).into())
        }
        Query::Startup(within) => Readings::Startup(Startup::read(root, *within).into()),
        Query::Traffic(()) => Readings::Traffic(links::traffic(root).into()),
        Query::Listen(port) => Readings::Listen(reach::listen(*port).into()),
        Query::Knock(knock) => Readings::Knock(knock.run().into()),
    }
}

/// Where `path`, which is absolute on the host, lies in a tree.
fn under(root: &Path, path: impl AsRef<Path>) -> std::path::PathBuf {
    let path = path.as_ref();
    root.join(path.strip_prefix("/").unwrap_or(path))
}
