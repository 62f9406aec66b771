//! A worker's system calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use nix::unistd::dup2_stdout;

/// Keeps standard output for outcomes, and sends what libraries print there to standard error.
pub fn take_stdout() -> io::Result<File> {
    let own = io::stdout().as_fd().try_clone_to_owned()?;
    dup2_stdout(io::stderr())?;
    Ok(own.into())
}

/// Skips exit handlers: CUDA's wait for the GPU.
pub fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(1) }
}

/// Loads a library for good, or gives the loader's reason.
pub fn load_library(name: &str) -> Result<(), String> {
    let name = CString::new(name).map_err(|cause| cause.to_string())?;
    // SAFETY: the name is terminated, and after a failure `dlerror` gives a terminated string.
    unsafe {
        if libc::dlopen(name.as_ptr(), libc::RTLD_LAZY).is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
    }
    Ok(())
}
