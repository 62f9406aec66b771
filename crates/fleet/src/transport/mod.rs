//! The one way to a host. A [`Dialer`] runs a script there, the bootstrap makes that script start
//! the agent, a [`Session`] talks to the agent, and a [`Handle`] outlasts its sessions.

mod agent_binary;
mod bootstrap;
mod connector;
mod dialer;
mod handle;
mod local;
mod noted_hash;
mod openssh;
mod operator;
mod route;
mod session;
mod ssh;
mod ssh_config;
mod upload;

pub use connector::Connector;
pub(crate) use dialer::ProcessGroup;
pub use dialer::{Dialer, Pipes};
pub use handle::{Connect, Handle};
pub use local::Local;
pub use openssh::serve_as_askpass;
pub use operator::Operator;
pub use route::Route;
pub use session::{CallOptions, Session};
