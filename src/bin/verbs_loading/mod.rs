//! Keeps rdma-core out of every process but a benchmark's.
//!
//! The verbs bindings open its libraries before `main`, and have no switch for that. This costs a
//! millisecond in each process, and a half-upgraded library would stop the agent that is to mend
//! it. So the linker sends `dlopen` here, and the bindings find a host with no verbs.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};

const LIBRARIES: [&CStr; 4] =
    [c"libibverbs.so.1", c"librdmacm.so.1", c"libibumad.so.3", c"libmlx5.so.1"];

unsafe extern "C" {
    fn __real_dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_dlopen(name: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: `dlopen` takes null or a C string.
    let is_of_verbs = !name.is_null() && LIBRARIES.contains(&unsafe { CStr::from_ptr(name) });
    // With glibc, std has the arguments before any constructor of ordinary priority runs.
    if is_of_verbs && std::env::args_os().nth(1).is_some_and(|role| role != "bench") {
        return std::ptr::null_mut();
    }
    // SAFETY: these are the caller's own arguments to `dlopen`.
    unsafe { __real_dlopen(name, flags) }
}
