//! A matrix product through cuBLAS, with every element of every result checked.
#![allow(unsafe_code)]

use std::ffi::c_void;

use cudarc::cublas::CudaBlas;
use cudarc::cublas::result::{CublasError, gemm_ex};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
use fabprov_model::bench::gpu::{Checksum, Gemm, Timing, Timings};
use fabprov_model::bench::pattern::Pattern;
use fabprov_model::bench::{Failure, Library, Outcome};
use fabprov_model::metric::Metric;
use fabprov_model::stat::Stat;

use super::fp8::{self, Fp8};
use super::under_load;
use crate::bench::cuda::{Buffer, Gpu};
use crate::bench::explain::{Explain, Explained};
use crate::bench::{Run, State, libraries};

pub const SIDE: usize = 8192;

impl Run for Gemm {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        libraries::require(Library::Cublas)?;
        under_load(state, |gpu| Ok(vec![Product::new(gpu, Precision::Bf16, SIDE)?.measure(20)?]))
    }
}

impl Explain for CublasError {
    fn explain(self) -> Failure {
        Failure::failed(format!("cuBLAS failed: {:?}", self.0))
            .hint("check that this cuBLAS is not for a newer CUDA than `nvidia-smi` shows")
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Precision {
    Bf16,
    Fp8,
}

enum Multiplier {
    Bf16(CudaBlas),
    Fp8(Fp8),
}

pub struct Product<'a> {
    gpu: &'a Gpu,
    multiplier: Multiplier,
    side: usize,
    pub a: Buffer,
    pub b: Buffer,
    /// The first result. cuBLAS repeats itself bit for bit, so later ones are compared with it.
    pub first: Buffer,
    latest: Buffer,
}

impl<'a> Product<'a> {
    /// The inputs are always the same, so that GPUs can be compared by their results.
    pub fn new(gpu: &'a Gpu, precision: Precision, side: usize) -> Outcome<Self> {
        let matrix = |precision, seed: u64| {
            let buffer =
                Buffer::new(gpu, side * side * if precision == Precision::Fp8 { 1 } else { 2 })?;
            match precision {
                Precision::Bf16 => gpu.fill_matrix(buffer.all(), seed << 40)?,
                Precision::Fp8 => gpu.fill_fp8_matrix(buffer.all(), seed << 40)?,
            }
            Outcome::Ok(buffer)
        };
        let multiplier = match precision {
            Precision::Bf16 => Multiplier::Bf16(CudaBlas::new(gpu.stream.clone()).explained()?),
            Precision::Fp8 => Multiplier::Fp8(Fp8::new(gpu, side)?),
        };
        let (a, b) = (matrix(precision, 1)?, matrix(precision, 2)?);
        let (first, latest) = (matrix(Precision::Bf16, 3)?, matrix(Precision::Bf16, 4)?);
        let product = Self { gpu, multiplier, side, a, b, first, latest };
        product.multiply(&product.first)?;
        Ok(product)
    }

    fn metric(&self) -> Metric {
        match self.multiplier {
            Multiplier::Bf16(_) => Metric::Gemm,
            Multiplier::Fp8(_) => Metric::GemmFp8,
        }
    }

    pub fn measure(&self, runs: usize) -> Outcome<Timing> {
        let (gpu, first, latest) = (self.gpu, self.first.all(), self.latest.all());
        let compare_and_spoil = || {
            gpu.compare(first, latest)?;
            gpu.fill(latest, Pattern::random())
        };
        let seconds = gpu.time_between(runs, || self.multiply(&self.latest), compare_and_spoil)?;
        if self.metric() == Metric::Gemm {
            gpu.verify_product([self.a.all(), self.b.all(), first], self.side)?;
        }
        let operations = 2.0 * (self.side as f64).powi(3);
        Ok(Timing {
            metric: self.metric(),
            typical: None,
            bytes: first.bytes(),
            stat: Stat::of(seconds.into_iter().map(|seconds| operations / seconds / 1e12))?,
            faults: gpu.take_faults()?,
        })
    }

    /// It needs cuBLASLt, whose version it gives.
    pub fn checksum(&self) -> Outcome<Checksum> {
        Ok(Checksum {
            metric: self.metric(),
            cublas: fp8::library_version(),
            multiprocessors: self.gpu.multiprocessors()?,
            value: self.gpu.digest(self.first.all())?,
        })
    }

    fn multiply(&self, into: &Buffer) -> Outcome<()> {
        let cublas = match &self.multiplier {
            Multiplier::Bf16(cublas) => cublas,
            Multiplier::Fp8(fp8) => {
                return fp8.multiply(self.gpu, [self.a.all(), self.b.all(), into.all()]);
            }
        };
        let (one, zero, side) = (1.0f32, 0.0f32, self.side as i32);
        let pointer = |matrix: &Buffer| matrix.all().address() as *mut c_void;
        let bf16 = cudaDataType::CUDA_R_16BF;
        // SAFETY: each matrix holds side² bf16 values, and the scalars are read during the call.
        unsafe {
            gemm_ex(
                *cublas.handle(),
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
