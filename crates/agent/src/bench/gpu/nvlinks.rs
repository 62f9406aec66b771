//! A GPU's NVLinks, from NVML.
#![allow(unsafe_code)]

use fabprov_model::bench::gpu::Nvlinks;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::nv_link::ErrorCounter;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::field_id::*;

const SLOTS: u32 = 18;
/// `NVML_NVLINK_DEVICE_TYPE_GPU`
const ENDS_AT_GPU: u32 = 0;
/// From Blackwell on. Errors that FEC has corrected are usual, and are left out.
const ERROR_FIELDS: [u32; 9] = [
    NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_REMOTE_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_RCV_GENERAL_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
    NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
];

/// With the sum of the active links' error counters.
pub fn read(device: &Device) -> Result<(Nvlinks, Option<u64>), NvmlError> {
    use ErrorCounter::*;
    let (mut links, mut errors) = (Nvlinks::default(), None);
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
            let fields = ERROR_FIELDS.map(|field| super::fields::read(device, field, slot));
            let counts = counts.into_iter().chain(fields).flatten();
            errors = counts.chain(errors).reduce(u64::saturating_add);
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
