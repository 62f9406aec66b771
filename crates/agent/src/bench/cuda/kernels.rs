//! Queues the kernels of kernels/. Checks add to a tally on the GPU, which `take_faults` reads.

use cudarc::driver::{CudaFunction, LaunchConfig, PushKernelArg, result};
use fabprov_model::bench::pattern::{Faults, Pattern, UNIT_BYTES};
use fabprov_model::bench::{Failure, Outcome};

use super::ptx::NO_FAULTS;
use super::{Gpu, Span};
use crate::bench::explain::Explained;

/// `TILE` in arithmetic.cu.
pub const MATRIX_TILE: usize = 64;
/// `LOADS` in memory.cu.
const VERIFY_LOADS: u64 = 4;
/// The streaming kernels ask for shared memory that they never use. It shrinks L1, and so the loads in
/// flight, and an H100's memory serves the shorter queue 1% faster. Every thread slot still fills.
const UNUSED_SHARED_BYTES: u32 = 40 << 10;

fn count(span: Span, element_bytes: usize) -> u64 {
    (span.bytes() / element_bytes) as u64
}

impl Gpu {
    pub fn fill(&self, span: Span, pattern: Pattern) -> Outcome<()> {
        let units = count(span, UNIT_BYTES);
        let arguments = [span.address(), units, pattern.seed, pattern.flip];
        self.launch(&self.kernels.fill, units, 512, &arguments)
    }

    pub fn verify(&self, span: Span, pattern: Pattern) -> Outcome<()> {
        let units = count(span, UNIT_BYTES);
        let arguments = [span.address(), units, pattern.seed, pattern.flip, self.kernels.tally];
        self.launch_with(
            &self.kernels.verify,
            units.div_ceil(VERIFY_LOADS),
            (512, UNUSED_SHARED_BYTES),
            &arguments,
        )
    }

    pub fn copy(&self, to: Span, from: Span) -> Outcome<()> {
        let units = count(to, UNIT_BYTES).min(count(from, UNIT_BYTES));
        self.launch_with(
            &self.kernels.copy,
            units,
            (1024, UNUSED_SHARED_BYTES),
            &[to.address(), from.address(), units],
        )
    }

    pub fn compare(&self, left: Span, right: Span) -> Outcome<()> {
        let units = count(left, UNIT_BYTES).min(count(right, UNIT_BYTES));
        let arguments = [left.address(), right.address(), units, self.kernels.tally];
        self.launch(&self.kernels.compare, units, 256, &arguments)
    }

    pub fn fill_matrix(&self, matrix: Span, seed: u64) -> Outcome<()> {
        let elements = count(matrix, 2);
        self.launch(&self.kernels.fill_matrix, elements, 256, &[matrix.address(), elements, seed])
    }

    pub fn fill_fp8_matrix(&self, matrix: Span, seed: u64) -> Outcome<()> {
        let elements = count(matrix, 1);
        self.launch(
            &self.kernels.fill_fp8_matrix,
            elements,
            256,
            &[matrix.address(), elements, seed],
        )
    }

    /// A number that any change of the data changes. It borrows the tally, which has to be empty.
    pub fn digest(&self, span: Span) -> Outcome<u64> {
        let words = count(span, 8);
        self.launch(
            &self.kernels.digest,
            words,
            256,
            &[span.address(), words, self.kernels.tally],
        )?;
        Ok(self.take_faults()?.count)
    }

    /// Checks that `c` is `a` transposed, times `b`.
    pub fn verify_product(&self, [a, b, c]: [Span; 3], side: usize) -> Outcome<()> {
        let fits = [a, b, c].iter().all(|matrix| matrix.bytes() == side * side * 2);
        if !fits || !side.is_multiple_of(MATRIX_TILE) {
            return Err(Failure::failed(format!("cannot check matrices of side {side}")));
        }
        let threads = (side / MATRIX_TILE).pow(2) as u64 * 256;
        let arguments = [a.address(), b.address(), c.address(), side as u64, self.kernels.tally];
        self.launch(&self.kernels.verify_product, threads, 256, &arguments)
    }

    pub fn fill_terms(&self, terms: Span, seed: u64, rank: usize) -> Outcome<()> {
        let elements = count(terms, 4);
        let arguments = [terms.address(), elements, seed, rank as u64];
        self.launch(&self.kernels.fill_terms, elements, 256, &arguments)
    }

    /// Checks that `sums` adds up what `fill_terms` gave each of the ranks.
    pub fn verify_sums(&self, sums: Span, seed: u64, ranks: usize) -> Outcome<()> {
        let elements = count(sums, 4);
        let arguments = [sums.address(), elements, seed, ranks as u64, self.kernels.tally];
        self.launch(&self.kernels.verify_sums, elements, 256, &arguments)
    }

    /// Waits for the queued checks, and gives what they have found since the last call.
    pub fn take_faults(&self) -> Outcome<Faults> {
        let (mut found, stream) = (NO_FAULTS, self.stream.cu_stream());
        self.context.bind_to_thread().explained()?;
        // SAFETY: the tally is two words, and copies of pageable memory end before they return.
        unsafe {
            result::memcpy_dtoh_async(&mut found, self.kernels.tally, stream).explained()?;
            result::memcpy_htod_async(self.kernels.tally, &NO_FAULTS, stream).explained()?;
        }
        self.stream.synchronize().explained()?;
        let [count, first_byte] = found;
        Ok(Faults { count, first_byte: (count > 0).then_some(first_byte) })
    }

    fn launch(
        &self,
        kernel: &CudaFunction,
        threads: u64,
        block: u32,
        arguments: &[u64],
    ) -> Outcome<()> {
        self.launch_with(kernel, threads, (block, 0), arguments)
    }

    fn launch_with(
        &self,
        kernel: &CudaFunction,
        threads: u64,
        (block, shared_mem_bytes): (u32, u32),
        arguments: &[u64],
    ) -> Outcome<()> {
        let blocks = u32::try_from(threads.div_ceil(block.into())).map_err(Failure::failed)?;
        let shape =
            LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (block, 1, 1), shared_mem_bytes };
        let mut launch = self.stream.launch_builder(kernel);
        for argument in arguments {
            launch.arg(argument);
        }
        // SAFETY: every parameter of our kernels is 64 bits wide, the callers above take counts from
        // the spans that they pass, and a buffer waits for the GPU before it is freed.
        unsafe { launch.launch(shape) }.explained()?;
        Ok(())
    }
}
