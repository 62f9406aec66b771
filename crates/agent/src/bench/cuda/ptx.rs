//! Loads the kernels of kernels/ onto a GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, DevicePtr};
use cudarc::nvrtc::Ptx;
use fabprov_model::bench::Outcome;

use crate::bench::explain::Explained;

pub(super) const NO_FAULTS: [u64; 2] = [0, u64::MAX];

pub struct Kernels {
    pub(super) fill: CudaFunction,
    pub(super) verify: CudaFunction,
    pub(super) copy: CudaFunction,
    pub(super) compare: CudaFunction,
    pub(super) fill_matrix: CudaFunction,
    pub(super) fill_fp8_matrix: CudaFunction,
    pub(super) digest: CudaFunction,
    pub(super) verify_product: CudaFunction,
    pub(super) fill_terms: CudaFunction,
    pub(super) verify_sums: CudaFunction,
    _tally: CudaSlice<u64>,
    pub(super) tally: u64,
}

impl Kernels {
    pub fn load(context: &Arc<CudaContext>) -> Outcome<Self> {
        let load = |ptx: &str| context.load_module(Ptx::from_src(ptx));
        let memory = load(include_str!("../../../kernels/memory.ptx")).explained()?;
        let arithmetic = load(include_str!("../../../kernels/arithmetic.ptx")).explained()?;
        let stream = context.default_stream();
        let tally = stream.clone_htod(&NO_FAULTS).explained()?;
        let address = tally.device_ptr(&stream).0;
        stream.synchronize().explained()?;
        Ok(Self {
            fill: memory.load_function("fill").explained()?,
            verify: memory.load_function("verify").explained()?,
            copy: memory.load_function("copy").explained()?,
            compare: memory.load_function("compare").explained()?,
            fill_matrix: arithmetic.load_function("fill_matrix").explained()?,
            fill_fp8_matrix: arithmetic.load_function("fill_fp8_matrix").explained()?,
            digest: arithmetic.load_function("digest").explained()?,
            verify_product: arithmetic.load_function("verify_product").explained()?,
            fill_terms: arithmetic.load_function("fill_terms").explained()?,
            verify_sums: arithmetic.load_function("verify_sums").explained()?,
            _tally: tally,
            tally: address,
        })
    }
}
