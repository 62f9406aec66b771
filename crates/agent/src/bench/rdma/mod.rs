//! The work of one end, through libibverbs.
#![allow(unsafe_code)]

mod address;
mod bandwidth;
mod data_direct;
mod errors;
mod latency;
mod queues;
mod region;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use errors::{reason, verbs};
use fabprov_host::facts::counters;
use fabprov_host::facts::ports::Port;
use fabprov_model::bench::rdma::{
    Connect, Endpoint, Memory, OpenPort, ReadCounters, ReadMtus, Shape,
};
use fabprov_model::bench::{Failure, FailureKind, Library, Outcome};
use fabprov_model::ports::Changes;
use queues::{Link, Queues};
use region::Region;
use sideway::ibverbs::device::{DeviceInfo, DeviceList};
use sideway::ibverbs::device_context::DeviceContext;

use crate::bench::gpu::require_idle;
use crate::bench::{Run, State, affinity, libraries, opened};

pub struct End {
    // Queues are dropped first, so that nothing writes to a freed region.
    queues: Queues,
    host: Region,
    gpu: Option<Region>,
    shape: Shape,
    own: Endpoint,
    peer: Option<Endpoint>,
    folder: PathBuf,
    counters_before: counters::Counters,
}

impl Run for OpenPort {
    fn run(self, state: &mut State) -> Outcome<Endpoint> {
        let name = &self.port.device;
        affinity::pin_near(&Path::new("/sys/class/infiniband").join(name).join("device"));
        let (context, mtu) = open(&self.port)?;
        let folder = self.port.folder(Path::new("/"));
        let address = address::find(&folder, self.port.link_layer, mtu, self.route)?;

        let domain = verbs(context.alloc_pd(), "cannot make a protection domain")?;
        let host = Region::on_host(&domain, self.shape.buffer_bytes())?;
        let gpu = self.gpu.map(|pci| {
            // The adapter knows its own GPU, which the PCI tree does not show there.
            let direct = data_direct::gpu_of(&domain).filter(|_| !self.route.avoids_data_direct);
            let pci = direct.as_ref().unwrap_or(&pci);
            require_idle(pci, self.force)?;
            Region::on_gpu(&domain, pci, self.shape.buffer_bytes(), direct.is_some())
        });
        let queues = Queues::new(&context, &domain, self.shape, self.port.port, self.route)?;
        let own = Endpoint {
            address,
            queue_pairs: queues.numbers(),
            first_packet: fastrand::u32(..1 << 24),
            host: host.remote(),
            gpu: gpu.as_ref().map(|gpu| gpu.as_ref().map(Region::remote).map_err(Clone::clone)),
        };
        state.keep(End {
            queues,
            host,
            gpu: gpu.and_then(Result::ok),
            shape: self.shape,
            own: own.clone(),
            peer: None,
            counters_before: counters::read(&folder),
            folder,
        });
        Ok(own)
    }
}

/// The port's adapter, and its active MTU in bytes.
fn open(port: &Port) -> Outcome<(Arc<DeviceContext>, u32)> {
    libraries::require(Library::Verbs)?;
    let name = &port.device;
    let devices = DeviceList::new().map_err(|cause| Failure::failed(reason(&cause)))?;
    let device = devices.iter().find(|device| device.name() == *name).ok_or_else(|| {
        FailureKind::MissingLibrary
            .because(format!("libibverbs has no provider for {name}, or no device node"))
            .hint("install ibverbs-providers, and check that /dev/infiniband/uverbs* exist")
    })?;
    let context = verbs(device.open(), "cannot open the adapter")?;
    let mtu = verbs(context.query_port(port.port), "cannot query the port")?.active_mtu();
    Ok((context, 128 << mtu as u32))
}

impl Run for ReadMtus {
    fn run(self, _: &mut State) -> Outcome<Vec<Outcome<u32>>> {
        libraries::require(Library::Verbs)?;
        Ok(self.ports.iter().map(|port| Ok(open(port)?.1)).collect())
    }
}

impl Run for Connect {
    fn run(self, state: &mut State) -> Outcome<()> {
        let end = state.get::<End>("a port")?;
        end.queues.connect(&end.own, &self.peer)?;
        end.peer = Some(self.peer);
        Ok(())
    }
}

impl Run for ReadCounters {
    fn run(self, state: &mut State) -> Outcome<Changes> {
        let end = state.get::<End>("a port")?;
        Ok(counters::changes(&end.counters_before, &counters::read(&end.folder)))
    }
}

impl End {
    fn link(&mut self, memory: Memory) -> Outcome<Link<'_>> {
        let peer = opened(&mut self.peer, "a connection")?;
        let (local, remote) = match (memory, &mut self.gpu, &peer.gpu) {
            (Memory::Host, ..) => (&mut self.host, peer.host),
            (Memory::Gpu, Some(local), Some(Ok(remote))) => (local, *remote),
            (Memory::Gpu, ..) => return Err(Failure::failed("an end has no GPU memory")),
        };
        Ok(Link { queues: &mut self.queues, local, remote })
    }
}
