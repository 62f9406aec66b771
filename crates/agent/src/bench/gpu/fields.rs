//! NVML's numbered fields. nvml-wrapper's own call can't name the link that a field is of.
#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{self as sys, nvmlFieldValue_t};

/// A count or an enumeration. `scope` is a link's number, or 0.
pub fn read(device: &Device, field: u32, scope: u32) -> Result<u64, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    // SAFETY: the struct is plain integers, and the handle lives as long as `device`. The member of
    // the union that is read is the one that NVML says it wrote.
    unsafe {
        let mut entry = nvmlFieldValue_t { fieldId: field, scopeId: scope, ..std::mem::zeroed() };
        nvml_try(call(device.handle(), 1, &mut entry))?;
        match nvml_try(entry.nvmlReturn) {
            // A driver that is older than the field.
            Err(NvmlError::InvalidArg) => return Err(NvmlError::NotSupported),
            other => other?,
        }
        match entry.valueType {
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Ok(entry.value.uiVal.into()),
            sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG
            | sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => Ok(entry.value.ullVal),
            other => Err(NvmlError::UnexpectedVariant(other)),
        }
    }
}
