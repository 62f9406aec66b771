//! A GPU's place in the NVLink fabric, and the fabric's health as that GPU sees it.
#![allow(unsafe_code)]

use fabprov_model::bench::gpu::{FabricHealth, FabricStatus};
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t};

/// As `NVML_STRUCT_VERSION` makes it. Every driver that has the call takes version 2.
const VERSION_2: u32 = size_of::<nvmlGpuFabricInfo_v2_t>() as u32 | 2 << 24;

pub fn read(device: &Device) -> Result<(Option<FabricStatus>, FabricHealth), NvmlError> {
    let library = device.nvml().lib();
    // SAFETY: the handle lives as long as `device`, and both structs are plain integers. The
    // version tells NVML how much it may write.
    let info = unsafe {
        let mut info = nvmlGpuFabricInfo_v2_t { version: VERSION_2, ..std::mem::zeroed() };
        if let Ok(call) = &library.nvmlDeviceGetGpuFabricInfoV {
            nvml_try(call(device.handle(), (&raw mut info).cast()))?;
        } else {
            // Drivers from before Hopper lack this call too, and their GPUs the state.
            let call = nvml_sym(library.nvmlDeviceGetGpuFabricInfo.as_ref());
            let mut old: nvmlGpuFabricInfo_t = std::mem::zeroed();
            nvml_try(call.map_err(|_| NvmlError::NotSupported)?(device.handle(), &mut old))?;
            (info.clusterUuid, info.cliqueId) = (old.clusterUuid, old.cliqueId);
            (info.state, info.status) = (old.state, old.status);
        }
        info
    };
    let domain =
        || format!("{}.{}", data_encoding::HEXLOWER.encode(&info.clusterUuid), info.cliqueId);
    let status = match (info.state, nvml_try(info.status)) {
        (1, _) => Some(FabricStatus::NotStarted),
        (2, _) => Some(FabricStatus::InProgress),
        (3, Err(why)) => Some(FabricStatus::Failed(why.to_string())),
        (3, Ok(())) => Some(FabricStatus::Ready((info.clusterUuid != [0; 16]).then(domain))),
        _ => None,
    };
    Ok((status, FabricHealth(info.healthMask)))
}
