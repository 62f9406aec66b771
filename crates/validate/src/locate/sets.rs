//! With no map: rounds of random pairs, and the ports that are slow with whomever they meet.
//!
//! The ports have each passed with one peer, so what slows them is further up. Random pairs also
//! collide on healthy links, so a set counts only if chance would not give one so large.

use std::collections::BTreeMap;

use fabprov_model::stat::{quantile, sorted};

use super::{Pair, Seat, Trial, pairing};

pub const RANDOM_ROUNDS: usize = 3;
/// Fewer hosts fit on one switch.
const SMALLEST_RAIL: usize = 16;
const SLOW: f64 = 0.88;

/// The same on every run, so that runs can be compared.
pub fn random_rounds(seats: &[Seat], ports: &[usize]) -> Vec<Vec<Pair>> {
    let mut rails = BTreeMap::<_, Vec<usize>>::new();
    ports.iter().for_each(|&port| rails.entry(seats[port].rail).or_default().push(port));
    rails.retain(|_, ports| ports.len() >= SMALLEST_RAIL);
    let mut random = fastrand::Rng::with_seed(1);
    let mut round = || {
        rails.values_mut().for_each(|ports| random.shuffle(ports));
        Vec::from_iter(rails.values().flat_map(|ports| pairing::across(ports)))
    };
    (0..RANDOM_ROUNDS).map(|_| round()).filter(|pairs| !pairs.is_empty()).collect()
}

pub struct SlowSet {
    pub ports: Vec<usize>,
    /// The median of their scores, over that of their rail's.
    pub share: f64,
    /// How many ports chance alone would put in the set.
    pub by_chance: f64,
}

pub fn slow_sets(seats: &[Seat], trials: &[Trial]) -> Vec<SlowSet> {
    let mut rails = BTreeMap::<_, BTreeMap<usize, Vec<f64>>>::new();
    for trial in trials {
        for port in [trial.ends.0, trial.ends.1] {
            rails.entry(seats[port].rail).or_default().entry(port).or_default().push(trial.score);
        }
    }
    let of_rail = |mut ports: BTreeMap<usize, Vec<f64>>| {
        let (count, all) = (ports.len() as f64, sorted(ports.values().flatten().copied()));
        let usual = quantile(&all, 0.5);
        let slow_share =
            all.iter().filter(|score| **score < SLOW * usual).count() as f64 / all.len() as f64;
        ports.retain(|_, scores| {
            scores.len() == RANDOM_ROUNDS && scores.iter().all(|it| *it < SLOW * usual)
        });
        let by_chance = count * slow_share.powi(RANDOM_ROUNDS as i32);
        let share = quantile(&sorted(ports.values().flatten().copied()), 0.5) / usual;
        let stands_out = ports.len() as f64 > 3.0 + by_chance + 5.0 * by_chance.sqrt();
        stands_out.then(|| SlowSet { ports: ports.into_keys().collect(), share, by_chance })
    };
    rails.into_values().filter_map(of_rail).collect()
}
