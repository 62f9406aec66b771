//! Whether one host can open a TCP connection to another, as NCCL, NVSHMEM and torch do at start-up.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use super::Reading;

/// Long enough for two lost SYNs.
const CONNECT_LIMIT: Duration = Duration::from_secs(4);
const LISTEN_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listening(pub Reading<Door>);

/// The token tells our listener from whatever else may have that address.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Door {
    pub port: u16,
    token: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Knock {
    pub address: String,
    pub door: Door,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Knocked(pub Reading<()>);

/// Answers one caller, then frees the port. Port 0 takes any of the ephemeral range.
pub fn listen(port: u16) -> Listening {
    let everywhere =
        [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), (Ipv4Addr::UNSPECIFIED, port).into()];
    let opened = TcpListener::bind(&everywhere[..]).and_then(|listener| {
        let door = Door { port: listener.local_addr()?.port(), token: fastrand::u64(..) };
        std::thread::Builder::new().spawn(move || answer_once(&listener, door.token))?;
        Ok(door)
    });
    Listening(opened.map_err(|why| why.to_string()))
}

fn answer_once(listener: &TcpListener, token: u64) {
    let began = Instant::now();
    while began.elapsed() < LISTEN_LIMIT {
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 1000u16) == Ok(1) {
            let _ = listener.accept().map(|(mut caller, _)| caller.write_all(&token.to_be_bytes()));
            return;
        }
    }
}

impl Knock {
    pub fn run(&self) -> Knocked {
        let mut outcome = Err("the name has no address".to_owned());
        match (self.address.as_str(), self.door.port).to_socket_addrs() {
            Ok(addresses) => {
                for address in addresses {
                    outcome = outcome.or_else(|_| self.try_at(address));
                }
            }
            Err(why) => outcome = Err(why.to_string()),
        }
        Knocked(outcome)
    }

    fn try_at(&self, address: SocketAddr) -> Reading<()> {
        let mut stream =
            TcpStream::connect_timeout(&address, CONNECT_LIMIT).map_err(|why| why.to_string())?;
        let mut token = [0; 8];
        let heard = stream
            .set_read_timeout(Some(CONNECT_LIMIT))
            .and_then(|()| stream.read_exact(&mut token));
        match heard.is_ok() && token == self.door.token.to_be_bytes() {
            true => Ok(()),
            false => Err("something else answered at that address".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_listener_counts() {
        let knock = |door| Knock { address: "127.0.0.1".into(), door }.run().0;
        assert_eq!(knock(listen(0).0.unwrap()), Ok(()));
        let another_s = Door { token: 1, ..listen(0).0.unwrap() };
        assert_eq!(knock(another_s), Err("something else answered at that address".into()));
    }
}
