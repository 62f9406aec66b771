//! A bf16 matrix product through cuBLAS, with every element of every result checked.
#![allow(unsafe_code)]

use std::ffi::c_void;

use cudarc::cublas::CudaBlas;
use cudarc::cublas::result::{CublasError, gemm_ex};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
use fabprov_model::bench::gpu::{Gemm, Timing, Timings};
use fabprov_model::bench::pattern::Pattern;
use fabprov_model::bench::{Failure, Library, Outcome};
use fabprov_model::metric::Metric;
use fabprov_model::stat::Stat;

use super::under_load;
use crate::bench::cuda::{Buffer, Gpu};
use crate::bench::explain::{Explain, Explained};
use crate::bench::{Run, State, libraries};

pub const SIDE: usize = 8192;

impl Run for Gemm {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        libraries::require(Library::Cublas)?;
        under_load(state, |gpu| Ok(vec![Product::new(gpu, SIDE)?.measure(20)?]))
    }
}

impl Explain for CublasError {
    fn explain(self) -> Failure {
        Failure::failed(format!("cuBLAS failed: {:?}", self.0))
            .hint("check that this cuBLAS is not for a newer CUDA than `nvidia-smi` shows")
    }
}

pub struct Product<'a> {
    gpu: &'a Gpu,
    cublas: CudaBlas,
    side: usize,
    a: Buffer,
    b: Buffer,
    /// The first result. cuBLAS repeats itself bit for bit, so later ones are compared with it.
    pub first: Buffer,
    latest: Buffer,
}

impl<'a> Product<'a> {
    pub fn new(gpu: &'a Gpu, side: usize) -> Outcome<Self> {
        let matrix = || {
            let buffer = Buffer::new(gpu, side * side * 2)?;
            gpu.fill_matrix(buffer.all(), fastrand::u64(..))?;
            Outcome::Ok(buffer)
        };
        let cublas = CudaBlas::new(gpu.stream.clone()).explained()?;
        let (a, b, first, latest) = (matrix()?, matrix()?, matrix()?, matrix()?);
        let product = Self { gpu, cublas, side, a, b, first, latest };
        product.multiply(&product.first)?;
        Ok(product)
    }

    pub fn measure(&self, runs: usize) -> Outcome<Timing> {
        let (gpu, first, latest) = (self.gpu, self.first.all(), self.latest.all());
        let compare_and_spoil = || {
            gpu.compare(first, latest)?;
            gpu.fill(latest, Pattern::random())
        };
        let seconds = gpu.time_between(runs, || self.multiply(&self.latest), compare_and_spoil)?;
        gpu.verify_product([self.a.all(), self.b.all(), first], self.side)?;
        let operations = 2.0 * (self.side as f64).powi(3);
        Ok(Timing {
            metric: Metric::Gemm,
            typical: None,
            bytes: first.bytes(),
            stat: Stat::of(seconds.into_iter().map(|seconds| operations / seconds / 1e12))?,
            faults: gpu.take_faults()?,
        })
    }

    fn multiply(&self, into: &Buffer) -> Outcome<()> {
        let (one, zero, side) = (1.0f32, 0.0f32, self.side as i32);
        let pointer = |matrix: &Buffer| matrix.all().address() as *mut c_void;
        let bf16 = cudaDataType::CUDA_R_16BF;
        // SAFETY: each matrix holds side² bf16 values, and the scalars are read during the call.
        unsafe {
            gemm_ex(
                *self.cublas.handle(),
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                side,
                side,
                side,
                (&raw const one).cast(),
                pointer(&self.a),
                bf16,
                side,
                pointer(&self.b),
                bf16,
                side,
                (&raw const zero).cast(),
                pointer(into),
                bf16,
                side,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .explained()?;
        Ok(())
    }
}
