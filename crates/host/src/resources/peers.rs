//! What the hosts of a cross-host task learn about each other, through the controller.

use serde::{Deserialize, Serialize};

use super::port_check::Listening;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    /// Where the other hosts reach it.
    pub address: String,
    pub user: String,
    pub ssh_port: u16,
    /// The key that the controller verified, as `type base64`.
    pub host_key: Option<String>,
    pub offer: Offer,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Offer {
    /// The account's public key, as `type base64`.
    pub user_key: Option<String>,
    pub listening: Listening,
}
