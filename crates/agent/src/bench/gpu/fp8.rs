//! An FP8 (E4M3) matrix product with a bf16 result, through cuBLASLt.
#![allow(unsafe_code)]

use std::ffi::c_void;

use cudarc::cublaslt::result::{self as lt, CublasError};
use cudarc::cublaslt::sys::{
    self, cublasComputeType_t, cublasLtMatmulDescAttributes_t as Attribute,
    cublasLtMatmulPreferenceAttributes_t as Preference, cudaDataType,
};
use fabprov_model::bench::{Failure, Outcome};

use crate::bench::cuda::{Buffer, Gpu, Span};
use crate::bench::explain::{Explain, Explained};

/// What NVIDIA recommends from Hopper on.
const WORKSPACE_BYTES: usize = 32 << 20;

impl Explain for CublasError {
    fn explain(self) -> Failure {
        Failure::failed(format!("cuBLASLt failed: {:?}", self.0))
            .hint("check that this cuBLAS is not for a newer CUDA than `nvidia-smi` shows")
    }
}

/// Ada and later have FP8 tensor cores, and cuBLAS drives them all from 12.1.
pub fn is_supported(gpu: &Gpu) -> Outcome<bool> {
    Ok(gpu.context.compute_capability().explained()? >= (8, 9) && library_version() >= 120_100)
}

/// 120800 is 12.8.0. cuBLASLt has to be loadable.
pub fn library_version() -> usize {
    // SAFETY: it takes no argument.
    unsafe { sys::cublasLtGetVersion() }
}

pub struct Fp8 {
    handle: sys::cublasLtHandle_t,
    operation: sys::cublasLtMatmulDesc_t,
    input: sys::cublasLtMatrixLayout_t,
    output: sys::cublasLtMatrixLayout_t,
    algorithm: sys::cublasLtMatmulAlgo_t,
    workspace: Buffer,
    side: usize,
}

impl Fp8 {
    pub fn new(gpu: &Gpu, side: usize) -> Outcome<Self> {
        let workspace = Buffer::new(gpu, WORKSPACE_BYTES)?;
        let layout = |kind| lt::create_matrix_layout(kind, side as u64, side as u64, side as i64);
        let input = layout(cudaDataType::CUDA_R_8F_E4M3).explained()?;
        let output = layout(cudaDataType::CUDA_R_16BF).explained()?;
        let precision = cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let operation = lt::create_matmul_desc(precision, cudaDataType::CUDA_R_32F).explained()?;
        let (handle, wishes) =
            (lt::create_handle().explained()?, lt::create_matmul_pref().explained()?);
        // FP8 kernels need the first matrix transposed.
        let (transposed, room) = (1i32, WORKSPACE_BYTES as u64);
        // SAFETY: the handles are live, and each attribute has the type that cublasLt.h gives it.
        let algorithm = unsafe {
            let first = Attribute::CUBLASLT_MATMUL_DESC_TRANSA;
            lt::set_matmul_desc_attribute(operation, first, (&raw const transposed).cast(), 4)
                .explained()?;
            let most = Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
            lt::set_matmul_pref_attribute(wishes, most, (&raw const room).cast(), 8).explained()?;
            let best = lt::get_matmul_algo_heuristic(
                handle, operation, input, input, output, output, wishes,
            );
            lt::destroy_matmul_pref(wishes).and(best)
        };
        let algorithm = algorithm.explained()?.algo;
        Ok(Self { handle, operation, input, output, algorithm, workspace, side })
    }

    /// Queues `c` = `a` transposed, times `b`.
    pub fn multiply(&self, gpu: &Gpu, [a, b, c]: [Span; 3]) -> Outcome<()> {
        let elements = self.side * self.side;
        if [a.bytes(), b.bytes(), c.bytes()] != [elements, elements, 2 * elements] {
            return Err(Failure::failed("the matrices are not of the planned size"));
        }
        let (one, zero) = (1.0f32, 0.0f32);
        let pointer = |span: Span| span.address() as *mut c_void;
        // SAFETY: the matrices have the sizes of the layouts, and the scalars are read during the call.
        unsafe {
            lt::matmul(
                self.handle,
                self.operation,
                (&raw const one).cast(),
                (&raw const zero).cast(),
                pointer(a),
                self.input,
                pointer(b),
                self.input,
                pointer(c),
                self.output,
                pointer(c),
                self.output,
                &raw const self.algorithm,
                pointer(self.workspace.all()),
                WORKSPACE_BYTES,
                gpu.stream.cu_stream().cast(),
            )
        }
        .explained()
    }
}

impl Drop for Fp8 {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and destroying the library's waits for the GPU.
        unsafe {
            let _ = lt::destroy_handle(self.handle);
            let _ = lt::destroy_matmul_desc(self.operation);
            let _ = [self.input, self.output].map(|layout| lt::destroy_matrix_layout(layout));
        }
    }
}
