//! A GPU's sensors under load, from NVML. At idle its clocks and its PCIe link slow down by design.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use nvml_wrapper::{
    Device, Nvml,
    bitmasks::device::ThrottleReasons,
    enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor},
    error::NvmlError,
};
use serde::{Deserialize, Serialize};

use crate::bench::messages::{Failure, FailureKind, Outcome};

const INTERVAL: Duration = Duration::from_millis(25);

/// What the GPU does not report is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Telemetry {
    /// How often the throttle reasons were read.
    pub samples: u32,
    /// In how many samples each was active.
    pub throttled: BTreeMap<Throttle, u32>,
    pub lowest_sm_mhz: Option<u32>,
    pub lowest_memory_mhz: Option<u32>,
    pub highest_celsius: Option<u32>,
    pub highest_watts: Option<u32>,
    /// The best seen, as the link takes a moment to wake.
    pub pcie_generation: Option<u32>,
    pub pcie_width: Option<u32>,
    /// These three count from when the GPU was opened.
    pub pcie_replays: Option<u64>,
    pub corrected_ecc: Option<u64>,
    pub uncorrected_ecc: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    ClocksSetByUser,
    PowerCap,
    HardwareSlowdown,
    SoftwareThermal,
    HardwareThermal,
    PowerBrake,
}

const THROTTLES: [(ThrottleReasons, Throttle); 6] = [
    (ThrottleReasons::APPLICATIONS_CLOCKS_SETTING, Throttle::ClocksSetByUser),
    (ThrottleReasons::SW_POWER_CAP, Throttle::PowerCap),
    (ThrottleReasons::HW_SLOWDOWN, Throttle::HardwareSlowdown),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, Throttle::SoftwareThermal),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, Throttle::HardwareThermal),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Throttle::PowerBrake),
];

impl From<NvmlError> for Failure {
    fn from(error: NvmlError) -> Self {
        match error {
            NvmlError::LibloadingError(_) => FailureKind::MissingLibrary
                .because("cannot load libnvidia-ml.so.1")
                .hint("install the NVIDIA driver with its libraries (libnvidia-compute-VERSION)"),
            other => Failure::failed(format!("NVML: {other}")).hint("check `nvidia-smi`"),
        }
    }
}

pub(super) fn nvml() -> Result<Nvml, NvmlError> {
    Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()
}

/// Refuses a GPU that is split or, unless forced, in use. Used memory counts, as processes in other
/// containers are not listed. Where NVML is broken, opening the GPU tells why.
pub fn require_idle(pci: &str, force: bool) -> Outcome<()> {
    let Ok(nvml) = nvml() else { return Ok(()) };
    let Ok(device) = nvml.device_by_pci_bus_id(pci) else { return Ok(()) };
    if device.mig_mode().is_ok_and(|mode| mode.current != 0) {
        return Err(FailureKind::Unsupported
            .because("MIG is on")
            .hint("test the GPU with MIG off"));
    }
    let processes = device.running_compute_processes().unwrap_or_default();
    let used = device.memory_info().map_or(0, |memory| memory.used >> 20);
    let user = match processes.first() {
        Some(process) => format!("process {} is using it", process.pid),
        None if used > 2048 => format!("{used} MiB of its memory are in use"),
        None => return Ok(()),
    };
    if force { Ok(()) } else { Err(FailureKind::Busy.because(user)) }
}

pub struct Monitor {
    nvml: Nvml,
    pci: String,
    errors_before: [Option<u64>; 3],
    seen: Telemetry,
}

impl Monitor {
    pub fn new(pci: &str) -> Outcome<Self> {
        let nvml = nvml()?;
        let errors_before = error_counts(&nvml.device_by_pci_bus_id(pci)?);
        Ok(Self { nvml, pci: pci.to_owned(), errors_before, seen: Telemetry::default() })
    }

    /// In GB/s, after line coding, for the best link that the GPU and its slot can agree on.
    pub fn pcie_rate(&self) -> Option<f64> {
        let device = self.nvml.device_by_pci_bus_id(self.pci.as_str()).ok()?;
        let per_lane = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];
        let generation = device.max_pcie_link_gen().ok()?.checked_sub(1)?;
        Some(per_lane.get(generation as usize)? * f64::from(device.max_pcie_link_width().ok()?))
    }

    pub fn sample_during<T>(&mut self, load: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                let Ok(device) = self.nvml.device_by_pci_bus_id(self.pci.as_str()) else { return };
                while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    self.seen.sample(&device);
                }
            });
            let _running = running;
            load()
        })
    }

    pub fn read(&self) -> Outcome<Telemetry> {
        let now = error_counts(&self.nvml.device_by_pci_bus_id(self.pci.as_str())?);
        if now.iter().zip(self.errors_before).any(|(now, before)| now.is_none() && before.is_some())
        {
            return Err(Failure::failed(
                "the GPU stopped reporting its error counts during the test",
            ));
        }
        let rise = |index: usize| Some(now[index]?.saturating_sub(self.errors_before[index]?));
        let (pcie_replays, corrected_ecc, uncorrected_ecc) = (rise(0), rise(1), rise(2));
        Ok(Telemetry { pcie_replays, corrected_ecc, uncorrected_ecc, ..self.seen.clone() })
    }
}

fn error_counts(device: &Device) -> [Option<u64>; 3] {
    let ecc = |kind| device.total_ecc_errors(kind, EccCounter::Volatile).ok();
    let replays = device.pcie_replay_counter().ok().map(u64::from);
    [replays, ecc(MemoryError::Corrected), ecc(MemoryError::Uncorrected)]
}

impl Telemetry {
    pub(super) fn sample_throttle(&mut self, device: &Device) {
        if let Ok(reasons) = device.current_throttle_reasons() {
            self.samples += 1;
            for (_, throttle) in THROTTLES.into_iter().filter(|(bit, _)| reasons.contains(*bit)) {
                *self.throttled.entry(throttle).or_default() += 1;
            }
        }
    }

    fn sample(&mut self, device: &Device) {
        fn keep(pick: fn(u32, u32) -> u32, kept: &mut Option<u32>, new: Result<u32, NvmlError>) {
            *kept = kept.iter().copied().chain(new).reduce(pick);
        }
        self.sample_throttle(device);
        keep(u32::min, &mut self.lowest_sm_mhz, device.clock_info(Clock::SM));
        keep(u32::min, &mut self.lowest_memory_mhz, device.clock_info(Clock::Memory));
        keep(u32::max, &mut self.highest_celsius, device.temperature(TemperatureSensor::Gpu));
        keep(u32::max, &mut self.highest_watts, device.power_usage().map(|milli| milli / 1000));
        keep(u32::max, &mut self.pcie_generation, device.current_pcie_link_gen());
        keep(u32::max, &mut self.pcie_width, device.current_pcie_link_width());
    }
}
