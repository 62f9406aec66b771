//! A GPU's sensors under load, from NVML. At idle its clocks and its PCIe link slow down by design.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use fabprov_host::facts::gpus;
use fabprov_model::bench::gpu::{Nvlinks, Telemetry, Throttle};
use fabprov_model::bench::{Failure, FailureKind, Outcome};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use crate::bench::explain::{Explain, Explained};

const INTERVAL: Duration = Duration::from_millis(25);

const THROTTLES: [(ThrottleReasons, Throttle); 6] = [
    (ThrottleReasons::APPLICATIONS_CLOCKS_SETTING, Throttle::ClocksSetByUser),
    (ThrottleReasons::SW_POWER_CAP, Throttle::PowerCap),
    (ThrottleReasons::HW_SLOWDOWN, Throttle::HardwareSlowdown),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, Throttle::SoftwareThermal),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, Throttle::HardwareThermal),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Throttle::PowerBrake),
];

impl Explain for NvmlError {
    fn explain(self) -> Failure {
        match self {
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
    // On Grace the kernel's own pages, such as its file cache, may be in the GPU's memory.
    let is_on_grace = gpus::read("/".as_ref()).iter().any(|gpu| gpu.is_on_grace());
    let user = match processes.first() {
        Some(process) => format!("process {} is using it", process.pid),
        None if used > 2048 && !is_on_grace => format!("{used} MiB of its memory are in use"),
        None => return Ok(()),
    };
    if force { Ok(()) } else { Err(FailureKind::Busy.because(user)) }
}

pub struct Monitor {
    nvml: Nvml,
    pci: String,
    errors_before: [Option<u64>; 3],
    seen: Telemetry,
    /// Of the last load alone.
    pub latest: Telemetry,
}

impl Monitor {
    pub fn new(pci: &str) -> Outcome<Self> {
        let nvml = nvml().explained()?;
        let errors_before = error_counts(&nvml.device_by_pci_bus_id(pci).explained()?);
        let (seen, latest) = Default::default();
        Ok(Self { nvml, pci: pci.to_owned(), errors_before, seen, latest })
    }

    /// In GB/s, after line coding, for the best link that the GPU and its slot can agree on.
    pub fn pcie_rate(&self) -> Option<f64> {
        let device = self.nvml.device_by_pci_bus_id(self.pci.as_str()).ok()?;
        let per_lane = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];
        let generation = device.max_pcie_link_gen().ok()?.checked_sub(1)?;
        Some(per_lane.get(generation as usize)? * f64::from(device.max_pcie_link_width().ok()?))
    }

    pub fn nvlinks(&self) -> Nvlinks {
        let device = self.nvml.device_by_pci_bus_id(self.pci.as_str());
        device.and_then(|device| super::nvlinks::read(&device)).unwrap_or_default().0
    }

    pub fn sample_during<T>(&mut self, load: impl FnOnce() -> T) -> T {
        let (running, ended) = mpsc::channel::<()>();
        self.latest = Telemetry::default();
        thread::scope(|scope| {
            scope.spawn(move || {
                let Ok(device) = self.nvml.device_by_pci_bus_id(self.pci.as_str()) else { return };
                while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    sample([&mut self.seen, &mut self.latest], &device);
                }
            });
            let _running = running;
            load()
        })
    }

    pub fn read(&self) -> Outcome<Telemetry> {
        let now = error_counts(&self.nvml.device_by_pci_bus_id(self.pci.as_str()).explained()?);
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

pub(super) fn sample_throttle(seen: &mut Telemetry, device: &Device) {
    count_throttle(seen, device.current_throttle_reasons().ok());
}

fn count_throttle(seen: &mut Telemetry, reasons: Option<ThrottleReasons>) {
    let Some(reasons) = reasons else { return };
    seen.samples += 1;
    for (_, throttle) in THROTTLES.into_iter().filter(|(bit, _)| reasons.contains(*bit)) {
        *seen.throttled.entry(throttle).or_default() += 1;
    }
}

fn sample(records: [&mut Telemetry; 2], device: &Device) {
    fn keep(pick: fn(u32, u32) -> u32, kept: &mut Option<u32>, new: Option<u32>) {
        *kept = kept.iter().copied().chain(new).reduce(pick);
    }
    let reasons = device.current_throttle_reasons().ok();
    let [sm, memory] = [Clock::SM, Clock::Memory].map(|clock| device.clock_info(clock).ok());
    let celsius = device.temperature(TemperatureSensor::Gpu).ok();
    let watts = device.power_usage().ok().map(|milli| milli / 1000);
    let link = (device.current_pcie_link_gen().ok(), device.current_pcie_link_width().ok());
    for seen in records {
        count_throttle(seen, reasons);
        keep(u32::min, &mut seen.lowest_sm_mhz, sm);
        keep(u32::min, &mut seen.lowest_memory_mhz, memory);
        keep(u32::max, &mut seen.highest_celsius, celsius);
        keep(u32::max, &mut seen.highest_watts, watts);
        keep(u32::max, &mut seen.pcie_generation, link.0);
        keep(u32::max, &mut seen.pcie_width, link.1);
    }
}
