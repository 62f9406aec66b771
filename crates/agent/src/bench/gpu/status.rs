//! What NVML says of GPUs at rest. It puts no load on them and makes no CUDA context.
#![allow(unsafe_code)]

use std::thread;
use std::time::Duration;

use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{
    Absent, DriverStatus, GpuStatus, ReadStatus, Recovery, RemappedRows, Telemetry,
};
use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, P2pCapabilitiesIndex, P2pStatus,
};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;

use super::telemetry::nvml;
use crate::bench::explain::Explained;
use crate::bench::{Run, State};

/// One sample is not enough: the hardware slowdown blips as clocks change.
const THROTTLE_SAMPLES: u32 = 3;

impl Run for ReadStatus {
    fn run(self, _: &mut State) -> Outcome<DriverStatus> {
        let nvml = match nvml() {
            Err(NvmlError::LibRmVersionMismatch) => return Ok(DriverStatus::Mismatched),
            other => other.explained()?,
        };
        let gpus = thread::scope(|scope| {
            let (nvml, all) = (&nvml, &self.pci);
            let start = |pci| scope.spawn(move || read(nvml, pci, all));
            let threads: Vec<_> = self.pci.iter().map(start).collect();
            let crashed = |_| Err(Absent::Lost("reading it crashed".into()));
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(crashed)).collect()
        });
        Ok(DriverStatus::Working { cuda: nvml.sys_cuda_driver_version().ok(), gpus })
    }
}

/// Keeps "this GPU has no such thing" apart from "it could not be read".
#[derive(Default)]
struct Reader {
    unread: Vec<String>,
    lost: Option<String>,
}

impl Reader {
    fn take<T>(&mut self, what: &str, result: Result<T, NvmlError>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            Err(NvmlError::NotSupported) => {}
            Err(why @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => {
                self.lost = Some(why.to_string());
            }
            Err(why) => self.unread.push(format!("{what}: {why}")),
        }
        None
    }
}

fn read(nvml: &Nvml, pci: &String, all: &[String]) -> Result<GpuStatus, Absent> {
    let device = nvml.device_by_pci_bus_id(pci.as_str()).map_err(|why| match why {
        NvmlError::NoPermission => Absent::Forbidden,
        NvmlError::NotFound => Absent::Lost("the driver does not list it".into()),
        why => Absent::Lost(why.to_string()),
    })?;
    let (mut reader, mut throttle) = (Reader::default(), Telemetry::default());
    for _ in 0..THROTTLE_SAMPLES {
        super::telemetry::sample_throttle(&mut throttle, &device);
        thread::sleep(Duration::from_millis(20));
    }
    let cannot_reach = |peer: &String| {
        let peer = nvml.device_by_pci_bus_id(peer.as_str());
        let status = peer.and_then(|peer| device.p2p_status(&peer, P2pCapabilitiesIndex::Read));
        status.is_ok_and(|status| status != P2pStatus::Ok)
    };
    let peers = all.iter().enumerate().filter(|(_, peer)| *peer != pci && cannot_reach(peer));
    let (nvlinks, nvlink_errors) =
        reader.take("NVLink state", super::nvlinks::read(&device)).unwrap_or_default();
    let ecc = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    let power = device.enforced_power_limit().and_then(|enforced| {
        Ok((enforced / 1000, device.power_management_limit_default()? / 1000))
    });
    let processes = reader.take("processes", device.running_compute_processes());
    let (fabric, fabric_health) =
        reader.take("fabric state", super::fabric::read(&device)).unwrap_or_default();
    let recovery = super::fields::read(&device, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0);
    let status = GpuStatus {
        vbios: reader.take("VBIOS", device.vbios_version()),
        rows: reader.take("remapped rows", remapped_rows(&device)),
        ecc_is_on: reader
            .take("ECC mode", device.is_ecc_enabled())
            .map(|ecc| ecc.currently_enabled),
        uncorrected_ecc: reader.take("ECC errors", ecc),
        throttle,
        pcie_width: reader.take("PCIe width", device.current_pcie_link_width()),
        best_pcie_generation: reader.take("PCIe generation", device.max_pcie_link_gen()),
        pcie_replays: reader.take("PCIe replays", device.pcie_replay_counter()),
        nvlinks,
        nvlink_errors,
        unreachable_peers: peers.map(|(position, _)| position).collect(),
        fabric,
        fabric_health,
        recovery: reader.take("recovery action", recovery).map(Recovery::from),
        power_limits: reader.take("power limit", power),
        mig_is_on: reader.take("MIG mode", device.mig_mode()).map(|mode| mode.current != 0),
        #[cfg(not(target_os = "linux"))]
        persistence_is_on: None,
        #[cfg(target_os = "linux")]
        persistence_is_on: reader.take("persistence mode", device.is_in_persistent_mode()),
        processes: processes.iter().flatten().map(|process| process.pid).collect(),
        unread: reader.unread,
    };
    reader.lost.map_or(Ok(status), |why| Err(Absent::Lost(why)))
}

fn remapped_rows(device: &Device) -> Result<RemappedRows, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle lives as long as `device`, and each pointer is to an integer of its own.
    nvml_try(unsafe {
        call(device.handle(), &mut corrected, &mut uncorrected, &mut pending, &mut failed)
    })?;
    Ok(RemappedRows { corrected, uncorrected, pending: pending != 0, failed: failed != 0 })
}
