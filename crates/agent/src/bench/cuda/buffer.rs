//! Device memory and pinned host memory.

use std::marker::PhantomData;
use std::slice;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result};
use fabprov_model::bench::Outcome;

use super::Gpu;
use crate::bench::explain::Explained;

/// From `cuMemAlloc`. cudarc's own slices come from a pool, which adapters and peers can't map.
pub struct Buffer {
    context: Arc<CudaContext>,
    address: u64,
    bytes: usize,
}

/// A part of a live `Buffer`.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    address: u64,
    bytes: usize,
    buffer: PhantomData<&'a Buffer>,
}

impl Buffer {
    pub fn new(gpu: &Gpu, bytes: usize) -> Outcome<Self> {
        gpu.context.bind_to_thread().explained()?;
        // SAFETY: any bytes are valid in device memory.
        let address = unsafe { result::malloc_sync(bytes) }.explained()?;
        Ok(Self { context: gpu.context.clone(), address, bytes })
    }

    pub fn all(&self) -> Span<'_> {
        Span { address: self.address, bytes: self.bytes, buffer: PhantomData }
    }

    /// Cut short at the buffer's end.
    pub fn part(&self, offset: usize, bytes: usize) -> Span<'_> {
        let offset = offset.min(self.bytes);
        let bytes = bytes.min(self.bytes - offset);
        Span { address: self.address + offset as u64, bytes, buffer: PhantomData }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.context.synchronize().is_ok() {
            // SAFETY: the allocation is ours, and no queued work uses it.
            let _ = unsafe { result::free_sync(self.address) };
        }
    }
}

impl Span<'_> {
    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }
}

pub struct Pinned {
    context: Arc<CudaContext>,
    start: *mut u8,
    bytes: usize,
}

impl Pinned {
    pub fn new(gpu: &Gpu, bytes: usize) -> Outcome<Self> {
        gpu.context.bind_to_thread().explained()?;
        // SAFETY: the allocation has `bytes` bytes, and they are set before anything reads them.
        let start = unsafe {
            let start = result::malloc_host(bytes, 0).explained()?.cast::<u8>();
            start.write_bytes(0, bytes);
            start
        };
        Ok(Self { context: gpu.context.clone(), start, bytes })
    }

    /// Waits for queued copies.
    pub fn contents(&mut self) -> Outcome<&mut [u8]> {
        self.context.synchronize().explained()?;
        // SAFETY: the bytes are initialized, and no copy is running or can start during the borrow.
        Ok(unsafe { slice::from_raw_parts_mut(self.start, self.bytes) })
    }

    pub fn queue_download(&mut self, gpu: &Gpu, from: Span) -> Outcome<()> {
        let (bytes, stream) = (self.bytes.min(from.bytes), gpu.stream.cu_stream());
        // SAFETY: both sides hold `bytes`, and each waits for the copy before it is read or freed.
        unsafe {
            let to = slice::from_raw_parts_mut(self.start, bytes);
            result::memcpy_dtoh_async(to, from.address, stream).explained()
        }
    }

    pub fn queue_upload(&mut self, gpu: &Gpu, to: Span) -> Outcome<()> {
        let (bytes, stream) = (self.bytes.min(to.bytes), gpu.stream.cu_stream());
        // SAFETY: as in `queue_download`.
        unsafe {
            let from = slice::from_raw_parts(self.start, bytes);
            result::memcpy_htod_async(to.address, from, stream).explained()
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if self.context.synchronize().is_ok() {
            // SAFETY: the allocation is ours, and no queued work uses it.
            let _ = unsafe { result::free_host(self.start.cast()) };
        }
    }
}
