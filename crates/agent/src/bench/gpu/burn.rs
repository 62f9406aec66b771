//! Products and memory tests in turns, for a long time.

use std::time::Instant;

use fabprov_model::bench::gpu::{Burn, Timing, Timings};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Library, Outcome};
use fabprov_model::stat::Stat;

use super::gemm::{self, Product};
use super::{memory, under_load};
use crate::bench::{Run, State, libraries};

const PRODUCTS_A_TURN: usize = 500;

impl Run for Burn {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        under_load(state, |gpu| {
            let product =
                libraries::require(Library::Cublas).ok().map(|()| Product::new(gpu, gemm::SIDE));
            let product = product.transpose()?;
            let memory = memory::FreeMemory::take(gpu)?;
            let (mut products, mut passes) = (Vec::new(), Vec::new());
            let start = Instant::now();
            while passes.is_empty() || start.elapsed() < self.duration {
                if let Some(product) = &product {
                    products.push(product.measure(PRODUCTS_A_TURN)?);
                }
                passes.push(memory.test(1)?);
            }
            Ok([products, passes].into_iter().filter_map(sustained).collect())
        })
    }
}

/// The speed of the last quarter of the turns, when the GPU is hottest, and the faults of all.
fn sustained(turns: Vec<Timing>) -> Option<Timing> {
    let hot = &turns[turns.len() * 3 / 4..];
    let stat = Stat::of(hot.iter().map(|turn| turn.stat.median)).ok()?;
    let mut faults = Faults::default();
    turns.iter().for_each(|turn| faults += turn.faults);
    Some(Timing { stat, faults, ..hot.first()?.clone() })
}
