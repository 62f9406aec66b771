//! Tests that need a real GPU. Each of these damages data between the product's own fill and its own check.

mod two_hosts;

use std::io::Write;
use std::sync::{Mutex, MutexGuard};

use fabprov_agent::bench::cuda::{Buffer, Gpu, MATRIX_TILE, Pinned, Span};
use fabprov_agent::bench::gpu::{Precision, Product};
use fabprov_agent::bench::{Run, State, libraries};
use fabprov_host::facts::gpus;
use fabprov_model::bench::Library;
use fabprov_model::bench::gpu::PeerCopies;
use fabprov_model::bench::pattern::{Faults, Pattern};

const PATTERN: Pattern = Pattern { seed: 1, flip: 0 };
/// No multiple of any block size.
const BYTES: usize = 3_000_016;

fn skip<T>(why: impl std::fmt::Display) -> Option<T> {
    let is_required = std::env::var("FABPROV_GPU").as_deref() == Ok("required");
    assert!(!is_required, "FABPROV_GPU=required, but: {why}");
    // Unlike eprintln!, this is not captured by the test runner.
    let _ = writeln!(std::io::stderr(), "skipped: {why}");
    None
}

fn first_gpu() -> Option<(Gpu, String, MutexGuard<'static, ()>)> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let Some(gpu) = gpus::read("/".as_ref()).into_iter().next() else {
        return skip("no NVIDIA GPU");
    };
    let turn = ONE_AT_A_TIME.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    Some((Gpu::open(&gpu.pci).unwrap(), gpu.pci, turn))
}

fn edit(gpu: &Gpu, span: Span, change: impl FnOnce(&mut [u8])) {
    let mut host = Pinned::new(gpu, span.bytes()).unwrap();
    host.queue_download(gpu, span).unwrap();
    change(host.contents().unwrap());
    host.queue_upload(gpu, span).unwrap();
}

fn faults_in(gpu: &Gpu, span: Span, pattern: Pattern) -> Faults {
    gpu.verify(span, pattern).unwrap();
    gpu.take_faults().unwrap()
}

#[test]
fn one_flipped_bit_is_caught_at_its_address() {
    let Some((gpu, _, _turn)) = first_gpu() else { return };
    let [original, copy] = [(); 2].map(|()| Buffer::new(&gpu, BYTES).unwrap());
    for byte in [0, 2047, 1_234_567, BYTES - 1] {
        gpu.fill(original.all(), PATTERN).unwrap();
        assert_eq!(faults_in(&gpu, original.all(), PATTERN), Faults::default());
        edit(&gpu, original.all(), |memory| memory[byte] ^= 0x10);
        gpu.copy(copy.all(), original.all()).unwrap();
        let expected = Faults { count: 1, first_byte: Some(byte as u64 / 16 * 16) };
        assert_eq!(faults_in(&gpu, copy.all(), PATTERN), expected);
    }
}

#[test]
fn a_flipped_bit_beyond_4_gib_is_caught() {
    let Some((gpu, _, _turn)) = first_gpu() else { return };
    let buffer = Buffer::new(&gpu, (4 << 30) + 4096).unwrap();
    gpu.fill(buffer.all(), PATTERN).unwrap();
    edit(&gpu, buffer.part(4 << 30, 4096), |memory| memory[33] ^= 1);
    let expected = Faults { count: 1, first_byte: Some((4 << 30) + 32) };
    assert_eq!(faults_in(&gpu, buffer.all(), PATTERN), expected);
}

#[test]
fn the_gpu_and_the_cpu_make_the_same_pattern() {
    let Some((gpu, _, _turn)) = first_gpu() else { return };
    let buffer = Buffer::new(&gpu, BYTES).unwrap();
    gpu.fill(buffer.all(), PATTERN.inverted()).unwrap();
    edit(&gpu, buffer.all(), |memory| assert_eq!(PATTERN.inverted().verify(memory).count, 0));
    assert_eq!(faults_in(&gpu, buffer.all(), PATTERN).count, BYTES as u64 / 4);
}

#[test]
fn a_wrong_element_of_a_product_is_caught() {
    let Some((gpu, _, _turn)) = first_gpu() else { return };
    if let Err(failure) = libraries::require(Library::Cublas) {
        return skip(failure.error).unwrap_or_default();
    }
    let product = Product::new(&gpu, Precision::Bf16, 4 * MATRIX_TILE).unwrap();
    assert_eq!(product.measure(2).unwrap().faults.count, 0);
    edit(&gpu, product.first.all(), |memory| memory[1001] ^= 0x40);
    // Once against each of the three later products, and once against the recomputed value.
    assert_eq!(product.measure(2).unwrap().faults.count, 4);
}

#[test]
fn one_wrong_bit_of_a_result_changes_the_checksum_and_fp8_agrees_with_the_cpu() {
    let Some((gpu, _, _turn)) = first_gpu() else { return };
    if let Err(failure) = libraries::require(Library::CublasLt) {
        return skip(failure.error).unwrap_or_default();
    }
    if gpu.context.compute_capability().unwrap() < (8, 9) {
        return skip("this GPU has no FP8").unwrap_or_default();
    }
    const SIDE: usize = 256;
    for precision in [Precision::Bf16, Precision::Fp8] {
        let [sound, faulty] = [(); 2].map(|()| Product::new(&gpu, precision, SIDE).unwrap());
        assert_eq!(sound.checksum().unwrap(), faulty.checksum().unwrap());
        // The lowest bit of one result, which no tolerance would notice.
        edit(&gpu, faulty.first.all(), |memory| memory[1000] ^= 1);
        assert_ne!(sound.checksum().unwrap(), faulty.checksum().unwrap());
        assert!(faulty.measure(2).unwrap().faults.count > 0);
    }

    let product = Product::new(&gpu, Precision::Fp8, SIDE).unwrap();
    let [a, b, c] = [&product.a, &product.b, &product.first].map(|matrix| {
        let mut copy = Vec::new();
        edit(&gpu, matrix.all(), |memory| copy = memory.to_vec());
        copy
    });
    let widen = |byte: u8| {
        let (exponent, mantissa) = (i32::from(byte >> 3 & 15), f32::from(byte & 7) / 8.0);
        let size = if exponent == 0 {
            mantissa / 64.0
        } else {
            (1.0 + mantissa) * 2f32.powi(exponent - 7)
        };
        if byte < 128 { size } else { -size }
    };
    assert!(
        (0.4..0.55).contains(&(a.iter().map(|it| widen(*it).abs()).sum::<f32>() / a.len() as f32))
    );
    for (element, result) in c.as_chunks().0.iter().enumerate() {
        let (row, column) =
            (&a[element % SIDE * SIDE..][..SIDE], &b[element / SIDE * SIDE..][..SIDE]);
        let exact: f32 = row.iter().zip(column).map(|(a, b)| widen(*a) * widen(*b)).sum();
        let result = f32::from_bits(u32::from(u16::from_le_bytes(*result)) << 16);
        assert!(
            (result - exact).abs() <= exact.abs() / 64.0 + 0.05,
            "{element}: {result}, {exact}"
        );
    }
}

#[test]
fn a_sum_that_lacks_a_rank_is_caught() {
    let Some((gpu, _, _turn)) = first_gpu() else { return };
    let (buffer, mut sums) = (Buffer::new(&gpu, 4000).unwrap(), [0f32; 1000]);
    for rank in 0..35 {
        gpu.fill_terms(buffer.all(), 9, rank).unwrap();
        edit(&gpu, buffer.all(), |memory| {
            for (sum, term) in sums.iter_mut().zip(memory.as_chunks_mut().0) {
                *sum += f32::from_le_bytes(*term);
                *term = sum.to_le_bytes();
            }
        });
        for (ranks, wrong) in [(rank + 1, 0), (rank + 2, 1000)] {
            gpu.verify_sums(buffer.all(), 9, ranks).unwrap();
            assert_eq!(gpu.take_faults().unwrap().count, wrong);
        }
    }
}

/// With one GPU as both peers this covers the copy and its check, but no link.
#[test]
fn peer_copies_arrive() {
    let Some((_gpu, pci, _turn)) = first_gpu() else { return };
    let copies = PeerCopies { pci: vec![pci; 2] }.run(&mut State::default()).unwrap();
    let seen: Vec<_> =
        copies.iter().map(|copy| (copy.from, copy.to, copy.timing.faults.count)).collect();
    assert_eq!(seen, [(0, 1, 0), (1, 0, 0)]);
}
