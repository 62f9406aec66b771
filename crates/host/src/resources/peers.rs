//! What the hosts of a cross-host task learn about each other, through the controller.

use serde::{Deserialize, Serialize};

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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listening {
    pub(super) sockets: Vec<Socket>,
    /// What our listeners say first, to tell them from another machine at that address.
    pub(super) greeting: u64,
    pub(super) firewall: Firewall,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Socket {
    pub(super) port: u16,
    /// For an ephemeral port, the range that it came from.
    pub(super) range: Option<(u16, u16)>,
    /// False if another program was listening there already.
    pub(super) ours: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) enum Firewall {
    Ufw,
    Firewalld,
    Nftables,
    #[default]
    Iptables,
}
