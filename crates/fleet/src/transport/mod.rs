//! From a host's address to a running agent: SSH, host keys, and the agent's upload.

mod agent_binary;
mod bootstrap;
mod connector;
mod known_hosts;
mod login;
mod route;
mod session;
mod upload;

pub use agent_binary::AgentBinary;
pub use connector::{Connector, Failure};
pub use route::Route;
pub use session::Session;
pub use upload::upload;
