//! Data Direct: a ConnectX-8 on Grace reaches its GPU through a PCI function of its own. NCCL uses
//! it wherever it exists; any other path crosses the CPU at about half the rate.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock};

use fabprov_host::facts::gpus;
use fabprov_model::bench::{Failure, Outcome};
use libloading::Library;
use rdma_mummy_sys::{ibv_context, ibv_dereg_mr, ibv_mr, ibv_pd};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::protection_domain::ProtectionDomain;

/// `MLX5DV_REG_DMABUF_ACCESS_DATA_DIRECT`
const DATA_DIRECT: c_int = 1;

type GetPath = unsafe extern "C" fn(*mut ibv_context, *mut c_char, usize) -> c_int;
type Register =
    unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int, c_int) -> *mut ibv_mr;

// SAFETY: it is the provider that libibverbs loads for these adapters in any case.
static MLX5: LazyLock<Option<Library>> =
    LazyLock::new(|| unsafe { Library::new("libmlx5.so.1") }.ok());

/// The GPU on the switch of the adapter's Data Direct function, if it has one.
pub fn gpu_of(domain: &ProtectionDomain) -> Option<String> {
    let mut path = [0u8; 4096];
    // SAFETY: the type is that of mlx5dv.h, and the domain's context is open. The call writes at
    // most the length that it is given, and refuses an adapter of another make.
    let status = unsafe {
        let get = MLX5.as_ref()?.get::<GetPath>(b"mlx5dv_get_data_direct_sysfs_path\0").ok()?;
        get(domain.pd().as_ref().context, path.as_mut_ptr().cast(), path.len())
    };
    let path = CStr::from_bytes_until_nul(&path).ok().filter(|_| status == 0)?;
    let function = PathBuf::from(format!("/sys{}", path.to_str().ok()?));
    let place = |pci: &str| Path::new("/sys/bus/pci/devices").join(pci).canonicalize().ok();
    let all = gpus::read("/".as_ref()).into_iter();
    nearest(&function, all.filter_map(|gpu| Some((place(&gpu.pci)?, gpu.pci))))
}

fn nearest(function: &Path, gpus: impl Iterator<Item = (PathBuf, String)>) -> Option<String> {
    /// `/`, `sys`, `devices` and the root complex.
    const ABOVE_ANY_BRIDGE: usize = 4;
    let shared = |path: &Path| path.iter().zip(function).take_while(|(a, b)| a == b).count();
    let near = gpus.filter(|(path, _)| shared(path) > ABOVE_ANY_BRIDGE);
    near.max_by_key(|(path, _)| shared(path)).map(|(_, pci)| pci)
}

/// sideway has no way to own a region that the provider has registered.
pub struct DirectRegion {
    region: NonNull<ibv_mr>,
    _domain: Arc<ProtectionDomain>,
}

// SAFETY: verbs objects may be used from any thread, and this one is never changed.
unsafe impl Send for DirectRegion {}

impl DirectRegion {
    pub fn register(
        domain: &Arc<ProtectionDomain>,
        memory: &OwnedFd,
        (address, length): (u64, usize),
        access: AccessFlags,
    ) -> Outcome<Self> {
        // SAFETY: the type is that of mlx5dv.h. The registration holds its own reference to the memory.
        let region = unsafe {
            let register =
                MLX5.as_ref().and_then(|it| it.get::<Register>(b"mlx5dv_reg_dmabuf_mr\0").ok());
            let register = register.ok_or_else(|| Failure::failed("libmlx5 is too old for it"))?;
            register(
                domain.pd().as_ptr(),
                0,
                length,
                address,
                memory.as_raw_fd(),
                access.bits(),
                DATA_DIRECT,
            )
        };
        let region =
            NonNull::new(region).ok_or_else(|| Failure::failed(std::io::Error::last_os_error()))?;
        Ok(Self { region, _domain: domain.clone() })
    }

    /// The local key and the remote one.
    pub fn keys(&self) -> (u32, u32) {
        // SAFETY: it stays registered until this is dropped.
        let region = unsafe { self.region.as_ref() };
        (region.lkey, region.rkey)
    }
}

impl Drop for DirectRegion {
    fn drop(&mut self) {
        // SAFETY: it is registered, and is deregistered only here.
        unsafe { ibv_dereg_mr(self.region.as_ptr()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gpu_is_the_one_under_the_function_s_switch() {
        let path = |domain: u8, end: &str| {
            PathBuf::from(format!("/sys/devices/pci000{domain}:00/000{domain}:00:00.0/{end}"))
        };
        let gpus = || [8, 9].into_iter().map(|domain| (path(domain, "a/gpu"), format!("{domain}")));
        assert_eq!(nearest(&path(9, "b/dma"), gpus()).as_deref(), Some("9"));
        assert_eq!(nearest(&path(2, "b/dma"), gpus()), None);
    }
}
