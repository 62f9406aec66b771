//! A GPU's NVLinks, from NVML.
#![allow(unsafe_code)]

use fabprov_model::bench::gpu::Nvlinks;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

const SLOTS: u32 = 18;
/// `NVML_NVLINK_DEVICE_TYPE_GPU`
const ENDS_AT_GPU: u32 = 0;

/// With the sum of the active links' error counters.
pub fn read(device: &Device) -> Result<(Nvlinks, u64), NvmlError> {
    use ErrorCounter::*;
    let (mut links, mut errors) = (Nvlinks::default(), 0u64);
    for slot in 0..SLOTS {
        let link = device.link_wrapper_for(slot);
        let is_active = match link.is_active() {
            // The slots beyond the model's last link.
            Err(NvmlError::InvalidArg) => break,
            Err(NvmlError::NotSupported) => continue,
            state => state?,
        };
        links.present += 1;
        if is_active {
            links.active += 1;
            links.to_gpus += u32::from(remote_type(device, slot).is_ok_and(|it| it == ENDS_AT_GPU));
            // Each generation of NVLink has only some of these.
            let counts =
                [DlReplay, DlRecovery, DlCrcFlit, DlCrcData].map(|it| link.error_counter(it));
            errors = counts.into_iter().flatten().fold(errors, u64::saturating_add);
        }
    }
    Ok((links, errors))
}

/// nvml-wrapper's own method drops the answer, and always gives `Unknown`.
fn remote_type(device: &Device, slot: u32) -> Result<u32, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetNvLinkRemoteDeviceType.as_ref())?;
    let mut kind = u32::MAX;
    // SAFETY: the handle lives as long as `device`, and the pointer is to an integer of our own.
    nvml_try(unsafe { call(device.handle(), slot, &mut kind) })?;
    Ok(kind)
}
