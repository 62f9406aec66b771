//! What NVML's throttle reasons, link state and error counts say of a GPU.

use fabprov_fleet::profiles::Profile;
use fabprov_model::bench::gpu::{Telemetry, Throttle};

use crate::results::Code;

pub fn sensor_faults(seen: &Telemetry, profile: Option<&Profile>) -> Vec<(Code, String)> {
    let mut faults = Vec::new();
    if seen.samples == 0 {
        faults.push((Code::UNSUPPORTED, "sensors: NVML gave no throttle reasons".to_owned()));
    }
    for (throttle, &samples) in &seen.throttled {
        let (code, reason) = match throttle {
            // Every GPU reaches its power limit in a GEMM, and this one blips as clocks change.
            Throttle::PowerCap => continue,
            Throttle::HardwareSlowdown if samples < 3 => continue,
            Throttle::ClocksSetByUser => (Code::GPU_CLOCKS_SET, "a clock setting"),
            Throttle::HardwareSlowdown => (Code::GPU_THROTTLED, "hardware slowdown"),
            Throttle::SoftwareThermal | Throttle::HardwareThermal => (Code::GPU_THROTTLED, "heat"),
            Throttle::PowerBrake => (Code::GPU_THROTTLED, "the power brake"),
        };
        let evidence = format!("held back by {reason} in {samples} of {} samples", seen.samples);
        faults.push((code, evidence));
    }
    let expected =
        profile.map_or((None, None), |profile| (profile.pcie_generation, profile.pcie_width));
    for (name, seen, expected) in
        [("Gen", seen.pcie_generation, expected.0), ("x", seen.pcie_width, expected.1)]
    {
        // A VM that hides the link reports 0.
        if let (Some(seen @ 1..), Some(expected)) = (seen, expected)
            && seen < expected
        {
            let evidence = format!("PCIe {name}{seen} under load, not {name}{expected}");
            faults.push((Code::GPU_PCIE_LINK, evidence));
        }
    }
    for (code, count, what) in [
        (Code::GPU_ECC_UNCORRECTED, seen.uncorrected_ecc, "uncorrected ECC errors"),
        (Code::GPU_CORRECTED_ERRORS, seen.corrected_ecc, "corrected ECC errors"),
        (Code::GPU_CORRECTED_ERRORS, seen.pcie_replays, "PCIe replays"),
    ] {
        if let Some(count @ 1..) = count {
            faults.push((code, format!("{count} {what} during the test")));
        }
    }
    faults
}
