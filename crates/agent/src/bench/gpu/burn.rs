//! One stretch of a soak: products and memory tests in turns.

use std::time::Instant;

use fabprov_model::bench::gpu::{Burn, Burnt, Timing};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Library, Outcome};
use fabprov_model::stat::Stat;

use super::gemm::{Precision, Product, SIDE};
use super::{Monitored, fp8, memory, under_load};
use crate::bench::{Run, State, libraries};

const PRODUCTS_A_TURN: usize = 500;

impl Run for Burn {
    fn run(self, state: &mut State) -> Outcome<Burnt> {
        let start = Instant::now();
        let mut burnt = under_load(state, |gpu| {
            let mut products = Vec::new();
            if [Library::Cublas, Library::CublasLt]
                .into_iter()
                .all(|it| libraries::require(it).is_ok())
            {
                products.push(Product::new(gpu, Precision::Bf16, SIDE)?);
                if fp8::is_supported(gpu)? {
                    products.push(Product::new(gpu, Precision::Fp8, SIDE)?);
                }
            }
            let memory = memory::FreeMemory::take(gpu, self.spare_bytes)?;
            let mut turns = vec![Vec::new(); products.len() + 1];
            while turns[0].is_empty() || start.elapsed() < self.duration {
                for (product, turns) in products.iter().zip(&mut turns) {
                    turns.push(product.measure(PRODUCTS_A_TURN)?);
                }
                turns[products.len()].push(memory.test(1)?);
            }
            let checksums = products.iter().map(Product::checksum).collect::<Outcome<_>>()?;
            let timings = turns.into_iter().filter_map(typical).collect();
            Ok(Burnt { timings, checksums, sensors: None })
        })?;
        let monitor = &state.get::<Monitored>("a GPU")?.monitor;
        burnt.sensors = monitor.as_ref().ok().map(|monitor| monitor.latest.clone());
        Ok(burnt)
    }
}

/// The speed of the middle turn, and the faults of all.
fn typical(turns: Vec<Timing>) -> Option<Timing> {
    let stat = Stat::of(turns.iter().map(|turn| turn.stat.median)).ok()?;
    let mut faults = Faults::default();
    turns.iter().for_each(|turn| faults += turn.faults);
    Some(Timing { stat, faults, ..turns.first()?.clone() })
}
