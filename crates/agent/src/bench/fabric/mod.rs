//! What the switches tell of their cabling: by management packets on InfiniBand, by LLDP on Ethernet.

mod lldp;
mod management;
mod sweep;
mod umad;

use std::net::Ipv6Addr;
use std::path::Path;
use std::thread;
use std::time::Duration;

use fabprov_host::facts::sysfs;
use fabprov_model::bench::fabric::{FindSwitches, Neighbour, Sighting, Unseen, guid_text};
use fabprov_model::bench::{Failure, Outcome};
use fabprov_model::ports::{LinkLayer, Port};
use management::Manager;

use super::{Run, State};

impl Run for FindSwitches {
    fn run(self, _: &mut State) -> Outcome<Vec<Sighting>> {
        // All ports listen at once, as a switch announces itself only twice a minute.
        thread::scope(|scope| {
            let start = |port| scope.spawn(move || look(port, self.lldp_wait));
            let threads: Vec<_> = self.ports.iter().map(start).collect();
            let ended = threads.into_iter().map(|thread| thread.join());
            ended.map(|it| it.map_err(|_| Failure::failed("a port could not be asked"))).collect()
        })
    }
}

fn look(port: &Port, lldp_wait: Duration) -> Sighting {
    let folder = port.folder(Path::new("/"));
    if port.link_layer != LinkLayer::InfiniBand {
        let neighbour = match sysfs::text(folder.join("gid_attrs/ndevs/0")) {
            Some(interface) => lldp::listen(&interface, lldp_wait),
            None => Err("the port has no network interface".into()),
        };
        return Sighting { guid: None, neighbour: neighbour.map_err(Unseen::Hidden) };
    }
    let gid = sysfs::number::<Ipv6Addr>(folder.join("gids/0"));
    let guid = gid.map(|gid| guid_text(gid.to_bits() as u64));
    Sighting { guid, neighbour: first_hop(port) }
}

fn first_hop(port: &Port) -> Result<Neighbour, Unseen> {
    let mut manager = Manager::open(port).map_err(Unseen::Hidden)?;
    let path = [port.port];
    let node = manager.node(&path).ok_or(Unseen::Silent)?;
    if !node.is_switch {
        return Err(Unseen::Hidden("it is cabled straight to another adapter".into()));
    }
    let id = guid_text(node.guid);
    let name = manager.name(&path).unwrap_or_else(|| id.clone());
    Ok(Neighbour { id, name, port: node.entry_port.to_string() })
}
