//! One GPU through the CUDA driver: its memory, its timers and our kernels.
#![allow(unsafe_code)]

mod buffer;
mod kernels;
mod ptx;

use std::env;
use std::ffi::CString;
use std::sync::Arc;

pub use buffer::{Buffer, Pinned, Span};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUevent_flags, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use fabprov_model::bench::{Failure, FailureKind, Library, Outcome};
pub use kernels::MATRIX_TILE;
use ptx::Kernels;

use crate::bench::explain::{Explain, Explained};
use crate::bench::libraries;

/// All work goes through `stream`, in order.
pub struct Gpu {
    pub context: Arc<CudaContext>,
    pub stream: Arc<CudaStream>,
    kernels: Kernels,
}

impl Explain for DriverError {
    fn explain(self) -> Failure {
        let text = self.error_string().map(|text| text.to_string_lossy().into_owned());
        let message = format!("CUDA error {}: {}", self.0 as u32, text.unwrap_or_default());
        let (kind, hint) = match self.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY | CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE => {
                (FailureKind::Busy, "run it again when nothing else uses the GPU")
            }
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                (FailureKind::Unsupported, "install NVIDIA driver 530 or newer")
            }
            CUresult::CUDA_ERROR_SYSTEM_NOT_READY => {
                (FailureKind::Failed, "start nvidia-fabricmanager, at the driver's exact version")
            }
            CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH => {
                (FailureKind::Failed, "reboot: the loaded driver is not the installed one")
            }
            _ => (FailureKind::Failed, "check `nvidia-smi`, and look for an Xid in `dmesg`"),
        };
        kind.because(message).hint(hint)
    }
}

impl Gpu {
    /// Also moves this thread to the GPU's NUMA node.
    pub fn open(pci: &str) -> Outcome<Self> {
        super::affinity::pin_near(&std::path::Path::new("/sys/bus/pci/devices").join(pci));
        let context = CudaContext::new(ordinal(pci)?).explained()?;
        let (major, minor) = context.compute_capability().explained()?;
        if major < 8 {
            let message = format!("compute capability {major}.{minor} is under the 8.0 of an A100");
            return Err(FailureKind::Unsupported.because(message));
        }
        Ok(Self {
            stream: context.new_stream().explained()?,
            kernels: Kernels::load(&context)?,
            context,
        })
    }

    pub fn free_bytes(&self) -> Outcome<usize> {
        Ok(self.context.mem_get_info().explained()?.0)
    }

    pub fn multiprocessors(&self) -> Outcome<i32> {
        self.context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).explained()
    }

    /// What the memory's pins carry, in GB/s.
    pub fn pin_rate(&self) -> Outcome<f64> {
        let kilohertz =
            self.context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).explained()?;
        let bits = self
            .context
            .attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
            .explained()?;
        Ok(2.0 * f64::from(kilohertz) * f64::from(bits) / 8e6)
    }

    /// The seconds that each of `runs` calls of `work` took on the device. An untimed first call
    /// warms up, and keeps the GPU busy while the others are queued, which hides launch costs.
    pub fn time(&self, runs: usize, mut work: impl FnMut() -> Outcome<()>) -> Outcome<Vec<f64>> {
        self.time_between(runs, &mut work, || Ok(()))
    }

    /// Like `time`, with `untimed` after each call of `work`.
    pub fn time_between(
        &self,
        runs: usize,
        mut work: impl FnMut() -> Outcome<()>,
        mut untimed: impl FnMut() -> Outcome<()>,
    ) -> Outcome<Vec<f64>> {
        let mark = || self.stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let mut marks = Vec::new();
        for _ in 0..=runs {
            let start = mark().explained()?;
            work()?;
            marks.push((start, mark().explained()?));
            untimed()?;
        }
        self.stream.synchronize().explained()?;
        let timed = marks.iter().skip(1);
        timed.map(|(start, end)| Ok(f64::from(start.elapsed_ms(end).explained()?) / 1e3)).collect()
    }
}

fn ordinal(pci: &str) -> Outcome<usize> {
    libraries::require(Library::Cuda)?;
    let address = CString::new(pci).map_err(Failure::failed)?;
    let mut device = 0;
    let found = result::init().and_then(|()| {
        // SAFETY: the address is terminated, and `device` outlives the call.
        unsafe { sys::cuDeviceGetByPCIBusId(&mut device, address.as_ptr()) }.result()
    });
    match found {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_INVALID_DEVICE))
            if env::var_os("CUDA_VISIBLE_DEVICES").is_some() =>
        {
            Err(FailureKind::Unsupported
                .because("CUDA_VISIBLE_DEVICES hides this GPU")
                .hint("unset CUDA_VISIBLE_DEVICES"))
        }
        Err(error) => {
            let failure = error.explain();
            Err(Failure { error: failure.error.context("CUDA cannot open this GPU"), ..failure })
        }
        Ok(()) => (0..result::device::get_count().explained()?)
            .position(|ordinal| result::device::get(ordinal) == Ok(device))
            .ok_or_else(|| Failure::failed("CUDA does not list this GPU")),
    }
}
