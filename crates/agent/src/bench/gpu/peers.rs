//! Copies between every two GPUs of a node, one pair at a time, as pairs may share a PCIe switch.
#![allow(unsafe_code)]

use cudarc::driver::sys::{self, CUresult};
use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{PeerCopies, PeerCopy, Timing};
use fabprov_model::bench::pattern::Pattern;
use fabprov_model::metric::Metric;

use super::gigabytes_per_second;
use crate::bench::cuda::{Buffer, Gpu};
use crate::bench::explain::Explained;
use crate::bench::{Run, State};

const BYTES: usize = 512 << 20;

impl Run for PeerCopies {
    fn run(self, _: &mut State) -> Outcome<Vec<PeerCopy>> {
        let gpus = self.pci.iter().map(|pci| {
            let gpu = Gpu::open(pci)?;
            Ok((Buffer::new(&gpu, BYTES)?, gpu))
        });
        let gpus: Vec<_> = gpus.collect::<Outcome<_>>()?;
        let mut copies = Vec::new();
        for (from, (source, sender)) in gpus.iter().enumerate() {
            for (to, (target, receiver)) in gpus.iter().enumerate().filter(|(to, _)| *to != from) {
                let direct = enable_access(sender, receiver)? & enable_access(receiver, sender)?;
                let timing = copy((sender, source), (receiver, target))?;
                copies.push(PeerCopy { from, to, direct, timing });
            }
        }
        Ok(copies)
    }
}

fn enable_access(gpu: &Gpu, peer: &Gpu) -> Outcome<bool> {
    let (gpu, peer, mut possible) = (&gpu.context, &peer.context, 0);
    gpu.bind_to_thread().explained()?;
    // SAFETY: both contexts are alive, and `possible` outlives the call.
    unsafe {
        sys::cuDeviceCanAccessPeer(&mut possible, gpu.cu_device(), peer.cu_device())
            .result()
            .explained()?;
        if possible != 0 {
            match sys::cuCtxEnablePeerAccess(peer.cu_ctx(), 0) {
                CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => {}
                other => other.result().explained()?,
            }
        }
    }
    Ok(possible != 0)
}

/// The receiver checks: a read back through the sender's mapping can pass when nothing arrived.
fn copy((sender, source): (&Gpu, &Buffer), (receiver, target): (&Gpu, &Buffer)) -> Outcome<Timing> {
    let (source, target, pattern) = (source.all(), target.all(), Pattern::random());
    receiver.fill(target, pattern.inverted())?;
    receiver.stream.synchronize().explained()?;
    sender.fill(source, pattern)?;
    let seconds = sender.time(7, || {
        let (to, from) = (receiver.context.cu_ctx(), sender.context.cu_ctx());
        let stream = sender.stream.cu_stream();
        // SAFETY: both buffers hold BYTES, and `time` waits for the copies.
        let queued = unsafe {
            sys::cuMemcpyPeerAsync(target.address(), to, source.address(), from, BYTES, stream)
        };
        queued.result().explained()
    })?;
    receiver.verify(target, pattern)?;
    let (stat, faults) = (gigabytes_per_second(BYTES, seconds)?, receiver.take_faults()?);
    Ok(Timing { metric: Metric::PeerCopy, bytes: BYTES, stat, faults, typical: None })
}
