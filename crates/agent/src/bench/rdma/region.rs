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

use super::data_direct::DirectRegion;
use super::errors::{reason, verbs};
use crate::bench::cuda::{Buffer, Gpu};
use crate::bench::explain::Explained;

const HOST_PAGE: usize = 4096;
/// CUDA gives an allocation of whole pages its own aligned range, which DMA-BUF needs.
const GPU_PAGE: usize = 2 << 20;

pub struct Region {
    registered: Registered,
    address: u64,
    storage: Storage,
}

enum Registered {
    Verbs(Arc<MemoryRegion>),
    Direct(DirectRegion),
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
        let registered = Registered::Verbs(registered);
        Ok(Self { registered, address: address as u64, storage: Storage::Host { bytes, start } })
    }

    pub fn on_gpu(
        domain: &Arc<ProtectionDomain>,
        pci: &str,
        length: usize,
        is_direct: bool,
    ) -> Outcome<Self> {
        let gpu = Box::new(Gpu::open(pci)?);
        let length = length.next_multiple_of(GPU_PAGE);
        let buffer = Buffer::new(&gpu, length)?;
        let (address, enabled) = (buffer.all().address(), 1u32);
        let ordered = CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
        // SAFETY: the address is a live allocation, and this attribute is an integer.
        unsafe { sys::cuPointerSetAttribute((&raw const enabled).cast(), ordered, address) }
            .result()
            .explained()?;
        let (registered, registration) = if is_direct {
            (register_directly(domain, address, length)?, Registration::DataDirect)
        } else {
            register_gpu_memory(domain, address, length)?
        };
        Ok(Self { registered, address, storage: Storage::Gpu { buffer, gpu, registration } })
    }

    pub fn remote(&self) -> Remote {
        let registration = match self.storage {
            Storage::Host { .. } => None,
            Storage::Gpu { registration, .. } => Some(registration),
        };
        Remote { address: self.address, key: self.keys().1, registration }
    }

    pub fn local_key_and_address(&self) -> (u32, u64) {
        (self.keys().0, self.address)
    }

    fn keys(&self) -> (u32, u32) {
        match &self.registered {
            Registered::Verbs(region) => (region.lkey(), region.rkey()),
            Registered::Direct(region) => region.keys(),
        }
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

    /// The peer must have seen its writes of this pattern complete at least once.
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

fn export(address: u64, length: usize, flags: u64) -> Outcome<OwnedFd> {
    let (mut descriptor, kind) = (-1, CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
    let handle = (&raw mut descriptor).cast();
    // SAFETY: the range is one live allocation, and on success the new descriptor is ours alone.
    unsafe {
        sys::cuMemGetHandleForAddressRange(handle, address, length, kind, flags)
            .result()
            .explained()?;
        Ok(OwnedFd::from_raw_fd(descriptor))
    }
}

/// There is no falling back from this: jobs would fail on a path that the test went around.
fn register_directly(
    domain: &Arc<ProtectionDomain>,
    address: u64,
    length: usize,
) -> Outcome<Registered> {
    let over_pcie = sys::CUmemRangeFlags::CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE;
    let region = export(address, length, over_pcie as u64)
        .and_then(|memory| DirectRegion::register(domain, &memory, (address, length), access()));
    region.map(Registered::Direct).map_err(|failure| {
        FailureKind::Unsupported
            .because(format!("the adapter cannot map GPU memory by Data Direct: {}", failure.error))
            .hint("check the ACS settings with `rdma_topo check`")
    })
}

fn register_gpu_memory(
    domain: &Arc<ProtectionDomain>,
    address: u64,
    length: usize,
) -> Outcome<(Registered, Registration)> {
    let by_dma_buf = export(address, length, 0).and_then(|memory| {
        // SAFETY: the registration holds its own reference, so the descriptor may be closed after it.
        let region =
            unsafe { domain.reg_dmabuf_mr(0, length, address, memory.as_raw_fd(), access()) };
        verbs(region, "cannot register it")
    });
    let dma_buf = match by_dma_buf {
        Ok(region) => return Ok((Registered::Verbs(region), Registration::DmaBuf)),
        Err(failure) => failure.error,
    };
    // SAFETY: the range is a buffer that outlives the registration.
    match unsafe { domain.reg_mr(address as usize, length, access()) } {
        Ok(region) => Ok((Registered::Verbs(region), Registration::Peermem)),
        Err(peermem) => Err(FailureKind::Unsupported.because(format!(
            "the adapter cannot map GPU memory (DMA-BUF: {dma_buf}; peermem: {})",
            reason(&peermem)
        ))),
    }
}
