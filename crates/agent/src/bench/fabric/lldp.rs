//! Listens for an Ethernet switch's announcement of itself (IEEE 802.1AB). It sends nothing.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use fabprov_model::bench::fabric::Neighbour;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

const ETHER_TYPE: u16 = 0x88cc;
const NEAREST_BRIDGE: [u8; 8] = [0x01, 0x80, 0xc2, 0, 0, 0x0e, 0, 0];

/// The error says why no switch was seen.
pub fn listen(interface: &str, wait: Duration) -> Result<Neighbour, String> {
    let mut frames = File::from(open(interface).map_err(|why| match why.kind() {
        io::ErrorKind::PermissionDenied => "listening for LLDP needs root".to_owned(),
        _ => format!("cannot listen for LLDP on {interface}: {why}"),
    })?);
    let (deadline, mut frame) = (Instant::now() + wait, [0; 9216]);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let left = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(frames.as_fd(), PollFlags::POLLIN)], left) != Ok(1) {
            continue;
        }
        let length = frames.read(&mut frame).map_err(|why| format!("{interface}: {why}"))?;
        if let Some(neighbour) = parse(&frame[..length]) {
            return Ok(neighbour);
        }
    }
    Err(format!("no LLDP frame came within {} s", wait.as_secs()))
}

/// A socket that is bound to one protocol does not see what this host itself sends.
fn open(interface: &str) -> io::Result<OwnedFd> {
    let index = nix::net::if_::if_nametoindex(interface)? as i32;
    let socket = socket(AddressFamily::Packet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ETHER_TYPE.to_be(),
        sll_ifindex: index,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let group = libc::packet_mreq {
        mr_ifindex: index,
        mr_type: libc::PACKET_MR_MULTICAST as u16,
        mr_alen: 6,
        mr_address: NEAREST_BRIDGE,
    };
    let (fd, join) = (socket.as_raw_fd(), libc::PACKET_ADD_MEMBERSHIP);
    // SAFETY: each pointer is to a whole struct of the given size, which outlives the call.
    let failed = unsafe {
        libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as u32) != 0
            || libc::setsockopt(
                fd,
                libc::SOL_PACKET,
                join,
                (&raw const group).cast(),
                size_of_val(&group) as u32,
            ) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(socket) }
}

fn parse(mut frame: &[u8]) -> Option<Neighbour> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_matches(['\0', ' ']).to_owned();
    let hex =
        |bytes: &[u8]| Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(":");
    let (mut id, mut name, mut port, mut address_of_port, mut description) =
        (None, None, None, None, None);
    // Each field has seven bits of type, and nine of length.
    while let Some((&[first, second], rest)) =
        frame.split_first_chunk().filter(|(head, _)| **head != [0, 0])
    {
        let value;
        (value, frame) =
            rest.split_at_checked(usize::from(first & 1) << 8 | usize::from(second))?;
        match (first >> 1, value) {
            (1, [4 | 5, address @ ..]) => id = Some(hex(address)),
            (1, [_, words @ ..]) => id = Some(text(words)),
            (2, [3 | 4, address @ ..]) => address_of_port = Some(hex(address)),
            (2, [_, words @ ..]) => port = Some(text(words)),
            // A time to live of zero is a farewell.
            (3, [0, 0]) => return None,
            (4, words) => description = Some(text(words)),
            (5, words) => name = Some(text(words)),
            _ => {}
        }
    }
    let (id, port) = (id?, port.or(description).or(address_of_port)?);
    Some(Neighbour { name: name.unwrap_or_else(|| id.clone()), id, port })
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_frame_that_is_cut_anywhere_gives_no_wrong_name() {
        let frame = b"\x02\x07\x04\x02\x00\x00\x00\x00\x01\x04\x05\x05swp7\x06\x02\x00\x78\x0a\x05leaf0\x00\x00";
        let whole = parse(frame).unwrap();
        assert_eq!(
            [&*whole.id, &*whole.name, &*whole.port],
            ["02:00:00:00:00:01", "leaf0", "swp7"]
        );
        for cut in (0..frame.len()).filter_map(|length| parse(&frame[..length])) {
            assert!(cut.port == "swp7" && [&whole.name, &whole.id].contains(&&cut.name));
        }
    }
}
