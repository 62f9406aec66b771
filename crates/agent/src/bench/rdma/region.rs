//! Host or GPU memory that is registered with an adapter.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUmemRangeHandleType, CUpointer_attribute};
use fabprov_model::bench::pattern::{Faults, Pattern};
use fabprov_model::bench::rdma::{Registration, Remote};
use fabprov_model::bench::{FailureKind, Outcome};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::memory_region::MemoryRegion;
use sideway::ibverbs::protection_domain::ProtectionDomain;

use super::{reason, verbs};
use crate::bench::cuda::{Buffer, Gpu};
use crate::bench::explain::Explained;

const HOST_PAGE: usize = 4096;
/// CUDA gives an allocation of whole pages its own aligned range, which DMA-BUF needs.
const GPU_PAGE: usize = 2 << 20;

pub struct Region {
    registered: Arc<MemoryRegion>,
    address: u64,
    storage: Storage,
}

enum Storage {
    Host { bytes: Vec<u8>, start: usize },
    Gpu { buffer: Buffer, gpu: Box<Gpu>, registration: Registration },
}

/// Without relaxed ordering, many hosts can't take 400 Gb/s. Libraries that lack it ignore it.
fn access() -> AccessFlags {
    AccessFlags::LocalWrite | AccessFlags::RemoteWrite | AccessFlags::RelaxedOrdering
}

impl Region {
    pub fn on_host(domain: &Arc<ProtectionDomain>, length: usize) -> Outcome<Self> {
        let mut bytes = vec![0; length + HOST_PAGE];
        let start = bytes.as_ptr().align_offset(HOST_PAGE);
        let address = bytes[start..].as_mut_ptr() as usize;
        // SAFETY: the range is inside `bytes`, which never grows and outlives the registration.
        let registered = unsafe { domain.reg_mr(address, length, access()) };
        let registered = verbs(registered, "cannot register host memory").map_err(|failure| {
            failure.hint("set memlock to unlimited in /etc/security/limits.conf (see `ulimit -l`)")
        })?;
        Ok(Self { registered, address: address as u64, storage: Storage::Host { bytes, start } })
    }

    pub fn on_gpu(domain: &Arc<ProtectionDomain>, pci: &str, length: usize) -> Outcome<Self> {
        let gpu = Box::new(Gpu::open(pci)?);
        let length = length.next_multiple_of(GPU_PAGE);
        let buffer = Buffer::new(&gpu, length)?;
        let (address, enabled) = (buffer.all().address(), 1u32);
        let ordered = CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        // SAFETY: the address is a live allocation, and this attribute is an integer.
        unsafe { sys::cuPointerSetAttribute((&raw const enabled).cast(), ordered, address) }
            .result()
            .explained()?;
        let (registered, registration) = match register_dma_buf(domain, address, length) {
            Ok(registered) => (registered, Registration::DmaBuf),
            Err(dma_buf) => {
                // SAFETY: the range is `buffer`, which outlives the registration.
                let registered = unsafe { domain.reg_mr(address as usize, length, access()) };
                let registered = registered.map_err(|peermem| {
                    FailureKind::Unsupported.because(format!(
                        "the adapter cannot map GPU memory (DMA-BUF: {}; peermem: {})",
                        dma_buf.error,
                        reason(&peermem)
                    ))
                })?;
                (registered, Registration::Peermem)
            }
        };
        Ok(Self { registered, address, storage: Storage::Gpu { buffer, gpu, registration } })
    }

    pub fn remote(&self) -> Remote {
        let registration = match self.storage {
            Storage::Host { .. } => None,
            Storage::Gpu { registration, .. } => Some(registration),
        };
        Remote { address: self.address, key: self.registered.rkey(), registration }
    }

    pub fn local_key_and_address(&self) -> (u32, u64) {
        (self.registered.lkey(), self.address)
    }

    pub fn fill(&mut self, length: usize, pattern: Pattern) -> Outcome<()> {
        match &mut self.storage {
            Storage::Host { bytes, start } => pattern.fill(&mut bytes[*start..][..length]),
            Storage::Gpu { buffer, gpu, .. } => {
                gpu.fill(buffer.part(0, length), pattern)?;
                gpu.stream.synchronize().explained()?;
            }
        }
        Ok(())
    }

    /// Call it only once the peer has seen its writes complete.
    pub fn verify(&self, length: usize, pattern: Pattern) -> Outcome<Faults> {
        match &self.storage {
            Storage::Host { bytes, start } => Ok(pattern.verify(&bytes[*start..][..length])),
            Storage::Gpu { buffer, gpu, .. } => {
                gpu.verify(buffer.part(0, length), pattern)?;
                gpu.take_faults()
            }
        }
    }
}

fn register_dma_buf(
    domain: &Arc<ProtectionDomain>,
    address: u64,
    length: usize,
) -> Outcome<Arc<MemoryRegion>> {
    let (mut descriptor, kind) = (-1, CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
    // SAFETY: the range is one live allocation, and on success the new descriptor is ours alone.
    // The registration holds its own reference, so the descriptor may be closed after it.
    let registered = unsafe {
        sys::cuMemGetHandleForAddressRange((&raw mut descriptor).cast(), address, length, kind, 0)
            .result()
            .explained()?;
        let descriptor = OwnedFd::from_raw_fd(descriptor);
        domain.reg_dmabuf_mr(0, length, address, descriptor.as_raw_fd(), access())
    };
    verbs(registered, "cannot register it")
}
