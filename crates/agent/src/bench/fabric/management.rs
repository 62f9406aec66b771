//! The management attributes that fabprov reads. It sends no method but Get.
//!
//! A path is a list of exit ports, so it needs neither LIDs nor a subnet manager.

use fabprov_model::bench::fabric::{Errors, Rate, switch_name};
use fabprov_model::ports::Port;

use super::umad::{Agent, Destination, PACKET_BYTES, Packet, Umad};

const DIRECTED_ROUTE_CLASS: u8 = 0x81;
const PERFORMANCE_CLASS: u8 = 0x04;
const GET: u8 = 1;
const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const PORT_INFO: u16 = 0x15;
const FORWARDING_TABLE: u16 = 0x19;
const PORT_COUNTERS: u16 = 0x12;
const DATA: usize = 64;
pub const MOST_HOPS: usize = 63;
pub const LIDS_A_BLOCK: u16 = 64;

type Data = [u8; 64];

pub struct Manager {
    umad: Umad,
    directed: Agent,
    performance: Option<Agent>,
}

pub struct Node {
    pub is_switch: bool,
    pub ports: u8,
    pub guid: u64,
    pub port_guid: u64,
    /// Where the packet came in.
    pub entry_port: u8,
}

pub struct PortInfo {
    pub lid: u16,
    pub is_up: bool,
    pub rate: Option<Rate>,
}

fn request(class: u8, attribute: u16, modifier: u32) -> Packet {
    let mut packet = [0; PACKET_BYTES];
    packet[..4].copy_from_slice(&[1, class, 1, GET]);
    packet[16..18].copy_from_slice(&attribute.to_be_bytes());
    packet[20..24].copy_from_slice(&modifier.to_be_bytes());
    packet
}

fn data_of(answer: Packet) -> Option<Data> {
    // The top bit of the status is a directed packet's direction.
    let is_good = answer[4] & 0x7f == 0 && answer[5] == 0;
    answer[DATA..].first_chunk().copied().filter(|_| is_good)
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

impl Manager {
    /// The error says why this host cannot ask.
    pub fn open(port: &Port) -> Result<Self, String> {
        const FORBIDDEN: &str = "the adapter may not send management packets, as is usual in a VM";
        let umad = Umad::open(port)?;
        let directed = umad.register(DIRECTED_ROUTE_CLASS).map_err(|_| FORBIDDEN)?;
        let mut manager =
            Self { performance: umad.register(PERFORMANCE_CLASS).ok(), umad, directed };
        manager.node(&[]).ok_or(FORBIDDEN)?;
        Ok(manager)
    }

    fn get(&mut self, path: &[u8], attribute: u16, modifier: u32) -> Option<Data> {
        let mut packet = request(DIRECTED_ROUTE_CLASS, attribute, modifier);
        packet[7] = u8::try_from(path.len()).ok().filter(|_| path.len() <= MOST_HOPS)?;
        // No part of the route goes by LID.
        packet[32..36].fill(0xff);
        packet[129..][..path.len()].copy_from_slice(path);
        data_of(self.umad.exchange(
            self.directed,
            Destination { lid: 0xffff, queue_pair: 0 },
            packet,
        )?)
    }

    pub fn node(&mut self, path: &[u8]) -> Option<Node> {
        let data = self.get(path, NODE_INFO, 0)?;
        let (guid, port_guid) = (number(&data[12..20]), number(&data[20..28]));
        Some(Node {
            is_switch: data[2] == 2,
            ports: data[3],
            guid,
            port_guid,
            entry_port: data[36],
        })
    }

    pub fn name(&mut self, path: &[u8]) -> Option<String> {
        let data = self.get(path, NODE_DESCRIPTION, 0)?;
        let name = String::from_utf8_lossy(data.split(|byte| *byte == 0).next()?);
        Some(switch_name(name.trim())).filter(|name| !name.is_empty())
    }

    pub fn port(&mut self, path: &[u8], port: u8) -> Option<PortInfo> {
        const LINK_UP: u8 = 5;
        let data = self.get(path, PORT_INFO, port.into())?;
        let lanes = match data[31] {
            1 => Some(1),
            2 => Some(4),
            4 => Some(8),
            8 => Some(12),
            16 => Some(2),
            _ => None,
        };
        // The extended speed overrides the plain one.
        let speed = match (data[62] >> 4, data[35] >> 4) {
            (1, _) => "FDR",
            (2, _) => "EDR",
            (4, _) => "HDR",
            (8, _) => "NDR",
            (0, 1) => "SDR",
            (0, 2) => "DDR",
            (0, 4) => "QDR",
            _ => "",
        };
        let rate = lanes.and_then(|lanes| Rate::of(lanes, speed));
        Some(PortInfo { lid: number(&data[16..18]) as u16, is_up: data[33] >> 4 == LINK_UP, rate })
    }

    /// The exit port for each LID of a block.
    pub fn forwarding(&mut self, path: &[u8], block: u16) -> Option<Data> {
        self.get(path, FORWARDING_TABLE, block.into())
    }

    /// These go by LID, so a subnet manager must have set up the fabric.
    pub fn errors(&mut self, lid: u16, port: u8) -> Option<Errors> {
        let mut packet = request(PERFORMANCE_CLASS, PORT_COUNTERS, 0);
        packet[DATA + 1] = port;
        let to = Destination { lid, queue_pair: 1 };
        let data = data_of(self.umad.exchange(self.performance?, to, packet)?)?;
        let counters = [
            ("symbol_error", number(&data[4..6])),
            ("link_error_recovery", data[6].into()),
            ("link_downed", data[7].into()),
            ("port_rcv_errors", number(&data[8..10])),
            ("port_xmit_discards", number(&data[14..16])),
            ("local_link_integrity_errors", (data[19] >> 4).into()),
            ("excessive_buffer_overrun_errors", (data[19] & 15).into()),
        ];
        let raised = counters.into_iter().filter(|(_, count)| *count > 0);
        Some(raised.map(|(name, count)| (name.to_owned(), count)).collect())
    }
}
