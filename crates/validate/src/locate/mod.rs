//! Works out which port is at fault from tests that each involve two. It does no I/O. For tests between
//! whole hosts, each host stands for a port of a single rail.
//!
//! A path that passes proves both its ends. A port is blamed only if it never passed, and failed
//! against a proven port of its own rail. So:
//!
//! 1. Every port meets one other.
//! 2. Each suspect meets a proven port.
//! 3. Those that failed again meet each other. Two that pass together were behind a slow switch.
//! 4. If any path between proven ports was slow, the rest meet one more proven port, which may share
//!    their switch.
//!
//! A rail of two has no proven port to offer, so its suspects borrow one from another rail, and at
//! last try loopback.

pub mod leaves;
mod pairing;
pub mod sets;
pub mod spines;

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::stat::{quantile, sorted};
pub use pairing::Pair;

/// With fewer paths than this, a rail can't be its own reference.
const PATHS_FOR_A_REFERENCE: usize = 4;
/// Scores this close may have one cause.
const ALIKE: f64 = 0.06;
const MOST_RETESTS: usize = 5;

/// Ports are known by their position in the list given to `Locator::new`.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub host: usize,
    pub rail: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub ends: Pair,
    /// The speed over its floor: 1 just meets it, and 0 is a dead path.
    pub score: f64,
}

/// `trials` are positions in the order in which trials were recorded.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Port {
        port: usize,
        trials: Vec<usize>,
    },
    /// One end or the other.
    Pair {
        trial: usize,
    },
    /// Their ends are proven, except for the `uncleared`, which are only as slow as the paths are.
    Paths {
        trials: Vec<usize>,
        uncleared: Vec<usize>,
    },
    Rail {
        rail: usize,
        trials: Vec<usize>,
    },
    Fleet {
        trials: Vec<usize>,
    },
    /// No other port could be found to test its link.
    Untested {
        port: usize,
    },
}

pub struct Locator {
    seats: Vec<Seat>,
    rails: Vec<Vec<usize>>,
    tolerance: f64,
    all_pairs: bool,
    rounds: usize,
    trials: Vec<Trial>,
    trials_of: Vec<Vec<usize>>,
    /// For each rail, the score that proves a path.
    bars: Vec<f64>,
    /// For each rail, the accused that have met each other.
    confronted: BTreeMap<usize, Vec<usize>>,
    withdrawn: BTreeSet<usize>,
    /// A host whose ports are known to be good.
    trusted: Option<usize>,
}

impl Locator {
    pub fn new(seats: Vec<Seat>, tolerance: f64, all_pairs: bool) -> Self {
        let mut rails = vec![Vec::new(); seats.iter().map(|seat| seat.rail + 1).max().unwrap_or(0)];
        seats.iter().enumerate().for_each(|(port, seat)| rails[seat.rail].push(port));
        Self {
            trials_of: vec![Vec::new(); seats.len()],
            bars: vec![1.0; rails.len()],
            seats,
            rails,
            tolerance,
            all_pairs,
            rounds: 0,
            trials: Vec::new(),
            confronted: BTreeMap::new(),
            withdrawn: BTreeSet::new(),
            trusted: None,
        }
    }

    pub fn of_hosts(hosts: usize, tolerance: f64) -> Self {
        Self::new((0..hosts).map(|host| Seat { host, rail: 0 }).collect(), tolerance, false)
    }

    /// Like [`Self::next_round`], for a test that a host can't run with itself.
    pub fn next_round_of_hosts(&mut self) -> Vec<Pair> {
        self.next_round().into_iter().filter(|(a, b)| a != b).collect()
    }

    /// Every other port then meets this host's, and takes the blame if that fails.
    pub fn trust(&mut self, host: usize) {
        self.trusted = Some(host);
    }

    fn is_trusted(&self, port: usize) -> bool {
        self.trusted == Some(self.seats[port].host)
    }

    pub fn record(&mut self, trial: Trial) {
        for port in BTreeSet::from([trial.ends.0, trial.ends.1]) {
            self.trials_of[port].push(self.trials.len());
        }
        self.trials.push(trial);
    }

    /// For a port that could not even be opened, which the caller reports itself.
    pub fn withdraw(&mut self, port: usize) {
        self.withdrawn.insert(port);
        self.rails[self.seats[port].rail].retain(|member| *member != port);
    }

    /// Disjoint pairs to test at once; a port paired with itself is loopback. Empty at the end.
    pub fn next_round(&mut self) -> Vec<Pair> {
        let surveys = match self.all_pairs {
            true => pairing::tournament_rounds(self.seats_on_largest_rail()).max(1),
            false if self.trusted.is_some() => self.seats_on_largest_rail().max(2) - 1,
            false => 1,
        };
        let mut pairs = Vec::new();
        while pairs.is_empty() && self.rounds < surveys {
            pairs = self.survey(self.rounds);
            self.rounds += 1;
        }
        if !pairs.is_empty() {
            return pairs;
        }
        self.rounds += 1;
        self.set_bars();
        if self.rounds > surveys + MOST_RETESTS {
            return pairs;
        }
        let may_shuffle = self.rounds <= surveys + 2;
        for rail in 0..self.rails.len() {
            pairs.extend(self.retest(rail, may_shuffle));
        }
        self.help_small_rails(&mut pairs);
        pairs
    }

    fn seats_on_largest_rail(&self) -> usize {
        (0..self.rails.len()).map(|rail| self.seated(rail).len()).max().unwrap_or(0)
    }

    /// With the withdrawn, so that the tournament's seats don't shift.
    fn seated(&self, rail: usize) -> Vec<usize> {
        (0..self.seats.len()).filter(|&port| self.seats[port].rail == rail).collect()
    }

    fn survey(&self, round: usize) -> Vec<Pair> {
        let pairs = (0..self.rails.len()).flat_map(|rail| match self.all_pairs {
            true => pairing::tournament(&self.seated(rail), round),
            false if self.trusted.is_some() => {
                let (good, others): (Vec<_>, Vec<_>) =
                    self.seated(rail).into_iter().partition(|it| self.is_trusted(*it));
                Vec::from_iter(others.get(round).copied().zip(good.first().copied()))
            }
            false => pairing::across(&self.rails[rail]),
        });
        pairs.filter(|(a, b)| !self.withdrawn.contains(a) && !self.withdrawn.contains(b)).collect()
    }

    /// A bar is the floor, but within a band under the rail's typical score. Above the band, noise
    /// would pick culprits on a rail that is all slow; below it, stragglers would pass.
    fn set_bars(&mut self) {
        let (fleet, _) = self.typical(self.rails.iter().flatten());
        let bars = self.rails.iter().map(|rail| match self.typical(rail) {
            (own, PATHS_FOR_A_REFERENCE..) => {
                1f64.clamp(own * (1.0 - self.tolerance), own * (1.0 - self.tolerance / 2.0))
            }
            _ => 1f64.max(fleet * (1.0 - self.tolerance)),
        });
        self.bars = bars.collect();
    }

    /// What a good path between these ports scores, and how many paths say so.
    fn typical<'a>(&self, ports: impl IntoIterator<Item = &'a usize>) -> (f64, usize) {
        // A port's first trial, as retests are mostly of suspects.
        let first = ports.into_iter().filter_map(|&port| self.links(port).next());
        let scores = sorted(first.map(|trial| self.trials[trial].score));
        (quantile(&scores, 0.75), scores.len() / 2)
    }

    fn retest(&mut self, rail: usize, may_shuffle: bool) -> Vec<Pair> {
        let (mut free, suspects): (BTreeSet<_>, BTreeSet<_>) =
            self.rails[rail].iter().partition(|&&port| self.proven(port));
        let (mut pairs, mut left_over, mut accused) = (Vec::new(), Vec::new(), Vec::new());
        // Where switches have been seen to be slow, the first witness may have been behind one.
        let met = self.confronted.get_mut(&rail).map(std::mem::take).unwrap_or_default();
        let is_slow_path = |trial| {
            !self.passed(trial)
                && self.proven(self.trials[trial].ends.0)
                && self.proven(self.trials[trial].ends.1)
        };
        let has_slow_paths =
            || self.rails[rail].iter().any(|port| self.links(*port).any(is_slow_path));
        let blames_too_soon =
            met.iter().any(|port| self.proven(*port)) || !met.is_empty() && has_slow_paths();
        for port in suspects {
            if !blames_too_soon
                && self.witnesses(port).next().is_some()
                && self.links(port).count() > 1
            {
                accused.push(port);
                continue;
            }
            // The nearest is the likeliest to share its switch.
            let stranger = |peer: &&usize| !self.have_met(port, **peer);
            let near = [free.range(..port).rfind(stranger), free.range(port..).find(stranger)];
            match near.into_iter().flatten().copied().min_by_key(|peer| peer.abs_diff(port)) {
                Some(peer) => pairs.extend(free.take(&peer).map(|peer| (port, peer))),
                None => left_over.push(port),
            }
        }
        if may_shuffle {
            pairs.extend(pairing::neighbours(left_over, |a, b| !self.have_met(a, b)));
        }
        if accused.len() > 1 && !self.confronted.contains_key(&rail) {
            self.confronted.insert(rail, accused.clone());
            // Ports behind one slow uplink are equally slow, so sorting brings them together.
            accused.sort_by(|a, b| self.best_score(*a).total_cmp(&self.best_score(*b)));
            pairs.extend(pairing::neighbours(accused, |a, b| !self.have_met(a, b)));
        }
        pairs
    }

    fn help_small_rails(&self, pairs: &mut Vec<Pair>) {
        let mut taken: BTreeSet<_> = pairs.iter().flat_map(|&(a, b)| [a, b]).collect();
        let stuck = self.rails.iter().filter(|rail| rail.len() <= 2 && !self.any_proven(rail));
        for &port in stuck.flatten() {
            let tried_across = self.links(port).any(|trial| !self.on_one_rail(trial));
            let helpers = (0..self.seats.len()).filter(|&peer| {
                !tried_across && self.proven(peer) && !self.withdrawn.contains(&peer)
            });
            let helpers: Vec<_> = helpers.collect();
            let free = helpers.iter().filter(|peer| !taken.contains(peer));
            let peer =
                match free.min_by_key(|&&peer| self.seats[peer].host == self.seats[port].host) {
                    Some(&peer) => peer,
                    None if helpers.is_empty() && self.loopback(port).is_none() => port,
                    None => continue,
                };
            if taken.insert(port) {
                taken.insert(peer);
                pairs.push((port, peer));
            }
        }
    }

    pub fn conclude(&mut self) -> Vec<Fault> {
        self.set_bars();
        let (usual, _) = self.typical(self.rails.iter().flatten());
        let rails: Vec<_> = (0..self.rails.len()).map(|rail| self.faults_of(rail, usual)).collect();
        let is_shared = |fault: &Fault| matches!(fault, Fault::Rail { .. } | Fault::Pair { .. });
        let tested = rails.iter().zip(&self.rails).filter(|(_, ports)| ports.len() > 1);
        let shared: Vec<_> =
            tested.map(|(faults, _)| faults.iter().find(|f| is_shared(f))).collect();
        // One rail of two ports is a single path, which says nothing about a fleet.
        let everywhere = shared.iter().all(Option::is_some)
            && !matches!(shared[..], [] | [Some(Fault::Pair { .. })]);

        let (mut faults, mut fleet, mut paths, mut not_cleared) = (vec![], vec![], vec![], vec![]);
        for fault in rails.into_iter().flatten() {
            match fault {
                Fault::Rail { trials, .. } if everywhere => fleet.extend(trials),
                Fault::Pair { trial } if everywhere => fleet.push(trial),
                Fault::Paths { trials, uncleared } => {
                    paths.extend(trials);
                    not_cleared.extend(uncleared);
                }
                other => faults.push(other),
            }
        }
        if !fleet.is_empty() {
            faults.push(Fault::Fleet { trials: fleet });
        }
        if !paths.is_empty() {
            faults.push(Fault::Paths { trials: paths, uncleared: not_cleared });
        }
        faults
    }

    /// `fleet` is the typical score over all rails.
    fn faults_of(&self, rail: usize, fleet: f64) -> Vec<Fault> {
        let ports = &self.rails[rail];
        let trials: BTreeSet<_> = ports.iter().flat_map(|&port| self.links(port)).collect();
        let (passed, failed): (Vec<_>, Vec<_>) = trials.into_iter().partition(|&t| self.passed(t));
        let failed: Vec<_> = failed.into_iter().filter(|&trial| self.on_one_rail(trial)).collect();
        // A lone host's ports may be on rails that are kept apart by design.
        let is_lone = self.seats.iter().all(|seat| seat.host == self.seats[0].host);
        if is_lone && passed.is_empty() && failed.iter().all(|&t| self.trials[t].score == 0.0) {
            return ports.iter().map(|&port| Fault::Untested { port }).collect();
        }
        let between_proven = |&trial: &usize| {
            let (a, b) = self.trials[trial].ends;
            self.proven(a) && self.proven(b)
        };
        let slow_paths: Vec<_> = failed.iter().copied().filter(between_proven).collect();
        let like_a_slow_path = |score: f64| {
            let mut scores = slow_paths.iter().map(|&trial| self.trials[trial].score);
            scores.any(|path| (path - score).abs() <= ALIKE * path)
        };

        let (mut faults, mut uncleared, mut unexplained) = (Vec::new(), Vec::new(), Vec::new());
        for &port in ports.iter().filter(|&&port| !self.proven(port)) {
            let trials: Vec<_> = self.witnesses(port).collect();
            if trials.is_empty() {
                unexplained.push(port);
            } else if like_a_slow_path(self.best_score(port)) {
                uncleared.push(port);
            } else {
                faults.push(Fault::Port { port, trials });
            }
        }
        if !slow_paths.is_empty() {
            faults.push(Fault::Paths { trials: slow_paths, uncleared });
        }

        // As fast as the rest of the rail, and yet under the floor or behind the other rails.
        let (own, paths) = self.typical(ports);
        let behind = paths >= PATHS_FOR_A_REFERENCE && own < fleet * (1.0 - self.tolerance);
        let mut rail_wide: Vec<_> = passed
            .into_iter()
            .filter(|&t| behind && self.on_one_rail(t) || self.trials[t].score < 1.0)
            .collect();
        if ports.len() > 2 && !self.any_proven(ports) && !failed.is_empty() {
            rail_wide.extend(failed);
        } else {
            for fault in unexplained.into_iter().map(|port| self.explain(port)) {
                if !faults.contains(&fault) {
                    faults.push(fault);
                }
            }
        }
        if !rail_wide.is_empty() {
            faults.push(Fault::Rail { rail, trials: rail_wide });
        }
        faults
    }

    /// For a port that never passed, and never met a proven port of its rail.
    fn explain(&self, port: usize) -> Fault {
        // Rails may be kept apart by design, so a dead path between two of them is no evidence.
        let telling = |&trial: &usize| self.on_one_rail(trial) || self.trials[trial].score > 0.0;
        let Some(trial) = self.links(port).find(telling) else { return Fault::Untested { port } };
        // Loopback bypasses the cable: it can show that an adapter is bad, never that a link is good.
        let (a, b) = self.trials[trial].ends;
        for (bad, good) in [(a, b), (b, a)] {
            if let (Some(slow), Some(fast)) = (self.loopback(bad), self.loopback(good)) {
                let [slow_score, fast_score] = [slow, fast].map(|trial| self.trials[trial].score);
                if fast_score >= 1.0 && slow_score < 1f64.min(fast_score * (1.0 - self.tolerance)) {
                    return Fault::Port { port: bad, trials: vec![trial, slow] };
                }
            }
        }
        Fault::Pair { trial }
    }

    /// The port's trials that crossed its link.
    fn links(&self, port: usize) -> impl Iterator<Item = usize> {
        self.trials_of[port].iter().copied().filter(move |&trial| self.peer(trial, port) != port)
    }

    fn loopback(&self, port: usize) -> Option<usize> {
        self.trials_of[port].iter().copied().find(|&trial| self.peer(trial, port) == port)
    }

    /// Its trials with proven ports of its own rail. A peer that is hardly faster may be a slow one
    /// that passed by luck, and does not count.
    fn witnesses(&self, port: usize) -> impl Iterator<Item = usize> {
        let clearly_faster = self.best_score(port) / (1.0 - self.tolerance / 2.0);
        self.links(port).filter(move |&trial| {
            let peer = self.peer(trial, port);
            let is_faster = self.is_trusted(peer) || self.best_score(peer) >= clearly_faster;
            self.on_one_rail(trial) && self.proven(peer) && is_faster
        })
    }

    fn peer(&self, trial: usize, port: usize) -> usize {
        let (a, b) = self.trials[trial].ends;
        if a == port { b } else { a }
    }

    fn on_one_rail(&self, trial: usize) -> bool {
        let (a, b) = self.trials[trial].ends;
        self.seats[a].rail == self.seats[b].rail
    }

    pub fn passed(&self, trial: usize) -> bool {
        let Trial { ends: (a, b), score } = self.trials[trial];
        score > 0.0 && [a, b].iter().all(|&end| score >= self.bars[self.seats[end].rail])
    }

    /// Whether it has passed a test that crossed its link.
    pub fn proven(&self, port: usize) -> bool {
        self.is_trusted(port) || self.links(port).any(|trial| self.passed(trial))
    }

    fn any_proven(&self, ports: &[usize]) -> bool {
        ports.iter().any(|&port| self.proven(port))
    }

    fn have_met(&self, a: usize, b: usize) -> bool {
        self.links(a).any(|trial| self.peer(trial, a) == b)
    }

    fn best_score(&self, port: usize) -> f64 {
        self.links(port).map(|trial| self.trials[trial].score).fold(0.0, f64::max)
    }
}
