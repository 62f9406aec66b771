//! What the `health` suite reads from a host's files. What needs NVML or verbs may hang, so a
//! benchmark worker reads that.

mod imex;
mod kernel_log;
mod links;
mod login;
mod machine;
mod pci;
pub mod reach;
mod reading;
mod software;
mod startup;

use std::path::Path;
use std::time::Duration;

pub use imex::Imex;
pub use kernel_log::{KernelLog, Occurrence, Xid};
pub use links::{Gid, Link, Traffic};
pub use login::{Login, TopologyFile};
pub use machine::Machine;
pub use pci::{PciDevice, PcieLink};
pub use reading::Reading;
use reading::{PROGRAM_LIMIT, under};
use serde::{Deserialize, Serialize};
pub use software::{
    Checkout, Generation, Installed, Locations, Nccl, Nvshmem, Software, TestScript,
};
pub use startup::Startup;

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
    KernelLog(()) -> Reading<KernelLog>,
    Listen(u16) -> reach::Listening,
    Knock(reach::Knock) -> reach::Knocked,
}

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
        Query::KernelLog(()) => Readings::KernelLog(KernelLog::read(root, &[]).into()),
        Query::Listen(port) => Readings::Listen(reach::listen(*port).into()),
        Query::Knock(knock) => Readings::Knock(knock.run().into()),
    }
}
