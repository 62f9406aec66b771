//! STAND-IN for a fat tree of 1,024 hosts with eight rails, under the real pairing and locating.
//!
//! Each rail is a plane of 32 leaves with 32 hosts each, and of 16 spines, or 8 where it is
//! oversubscribed 2:1. A leaf has two links to each spine. Flows share links max-min fairly, with no
//! congestion spreading. Static routes go by destination, and adaptive ones spread over all of a leaf's
//! uplinks. No fault shows in a rate or a counter, so only speeds can find it.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_validate::locate::leaves::{self, Place};
use fabprov_validate::locate::spines::{self, Flow, Hop, Network, Part};
use fabprov_validate::locate::{Fault, Locator, Pair, Seat, Trial, sets};

const RAILS: usize = 8;
const HOSTS: usize = 1024;
const PER_LEAF: usize = 32;
const LEAVES: usize = RAILS * HOSTS / PER_LEAF;
const HEALTHY: f64 = 390.0;
const FLOOR: f64 = 360.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blamed {
    Port(usize),
    Part(Part),
}

struct Tree {
    is_static: bool,
    uplinks: usize,
    /// The share of its speed that each faulty part has left.
    faults: BTreeMap<Blamed, f64>,
    noise: fastrand::Rng,
}

fn leaf_of(port: usize) -> usize {
    port / PER_LEAF
}

impl Tree {
    fn random(seed: u64, is_static: bool) -> Self {
        let mut noise = fastrand::Rng::with_seed(seed);
        let uplinks = if seed.is_multiple_of(2) { 32 } else { 16 };
        let mut tree = Self { is_static, uplinks, faults: BTreeMap::new(), noise: noise.fork() };
        let mut parts = vec![
            Blamed::Part(Part::Leaf(noise.usize(..LEAVES))),
            Blamed::Part(Part::Spine(tree.spine_of(noise.usize(..LEAVES * uplinks)))),
        ];
        parts.extend((0..8).map(|_| Blamed::Port(noise.usize(..RAILS * HOSTS))));
        parts.extend((0..4).map(|_| Blamed::Part(Part::Link(noise.usize(..LEAVES * uplinks)))));
        tree.faults = parts.into_iter().map(|part| (part, 0.85 - 0.65 * noise.f64())).collect();
        tree
    }

    fn spine_of(&self, link: usize) -> usize {
        LEAVES + link / self.uplinks / 32 * 16 + link % self.uplinks / 2
    }

    fn left(&self, part: Blamed) -> f64 {
        self.faults.get(&part).copied().unwrap_or(1.0)
    }

    fn capacity(&self, link: usize) -> f64 {
        let parts =
            [Part::Link(link), Part::Leaf(link / self.uplinks), Part::Spine(self.spine_of(link))];
        HEALTHY * parts.map(|part| self.left(Blamed::Part(part))).into_iter().fold(1.0, f64::min)
    }

    /// What the forwarding tables say, whether or not packets follow them.
    fn route(&self, from: usize, to: usize) -> Vec<Hop> {
        let link = |port| leaf_of(port) * self.uplinks + to % self.uplinks;
        if leaf_of(from) == leaf_of(to) {
            Vec::new()
        } else {
            vec![(link(from), true), (link(to), false)]
        }
    }

    /// Adaptive routing hides one link or spine: it costs a leaf's total only its own share.
    fn costs_15_percent(&self, part: Blamed) -> bool {
        self.is_static || matches!(part, Blamed::Port(_) | Blamed::Part(Part::Leaf(_)))
    }

    /// The speeds of flows that run together, by filling the scarcest resource first.
    fn speeds(&mut self, flows: &[Pair]) -> Vec<f64> {
        let mut resources = BTreeMap::<Hop, (f64, Vec<usize>)>::new();
        let mut speeds = Vec::new();
        for (flow, &(from, to)) in flows.iter().enumerate() {
            for (link, is_up) in self.route(from, to) {
                let first = link - link % self.uplinks;
                let links =
                    if self.is_static { link..link + 1 } else { first..first + self.uplinks };
                let new = || (links.clone().map(|link| self.capacity(link)).sum(), Vec::new());
                resources.entry((links.start, is_up)).or_insert_with(new).1.push(flow);
            }
            speeds.push(HEALTHY * self.left(Blamed::Port(from)).min(self.left(Blamed::Port(to))));
        }
        let limits = speeds.clone();
        let mut offers = vec![[f64::INFINITY; 2]; flows.len()];
        for _ in 0..4 {
            for ((_, is_up), (capacity, users)) in &resources {
                let (own, mut room) = (usize::from(*is_up), *capacity);
                let mut demands: Vec<_> =
                    users.iter().map(|&it| (limits[it].min(offers[it][1 - own]), it)).collect();
                demands.sort_by(|a, b| a.0.total_cmp(&b.0));
                for (served, (demand, flow)) in demands.iter().enumerate() {
                    offers[*flow][own] = room / (users.len() - served) as f64;
                    room -= demand.min(offers[*flow][own]);
                }
            }
        }
        let noisy = |(speed, [a, b]): (f64, [f64; 2])| {
            speed.min(a).min(b) * (0.95 + 0.1 * self.noise.f64())
        };
        speeds.into_iter().zip(offers).map(noisy).collect()
    }

    fn round(&mut self, pairs: &[Pair]) -> [Vec<f64>; 2] {
        [self.speeds(pairs), self.speeds(&Vec::from_iter(pairs.iter().map(|&(a, b)| (b, a))))]
    }

    fn trials(&mut self, pairs: &[Pair]) -> Vec<Trial> {
        let [there, back] = self.round(pairs);
        pairs
            .iter()
            .enumerate()
            .map(|(at, &ends)| Trial { ends, score: there[at].min(back[at]) / FLOOR })
            .collect()
    }

    /// Gives the parts that are named alone, and the number of rounds.
    fn locate(&mut self, has_map: bool) -> (BTreeSet<Blamed>, usize) {
        let seat = |port| Seat { host: port % HOSTS, rail: port / HOSTS };
        let place = |port| Place {
            seat: seat(port),
            leaf: has_map.then(|| leaf_of(port)),
            fabric: has_map.then_some(port / HOSTS),
        };
        let places: Vec<_> = (0..RAILS * HOSTS).map(place).collect();
        let seats: Vec<_> = leaves::seats(&places).into_iter().map(|(seat, _)| seat).collect();
        let (mut locator, mut rounds, mut trials) =
            (Locator::new(seats.clone(), 0.1, false), 0, Vec::new());
        while let pairs @ [_, ..] = &locator.next_round()[..] {
            trials.extend(self.trials(pairs).into_iter().inspect(|trial| locator.record(*trial)));
            rounds += 1;
        }
        let ports = locator
            .conclude()
            .into_iter()
            .filter_map(|it| if let Fault::Port { port, .. } = it { Some(port) } else { None });
        let mut blamed: BTreeSet<_> = ports.map(Blamed::Port).collect();
        let good =
            trials.iter().enumerate().filter(|(at, it)| locator.passed(*at) && it.score >= 1.0);
        let sound =
            Vec::from_iter(BTreeSet::from_iter(good.flat_map(|(_, it)| [it.ends.0, it.ends.1])));
        if !has_map {
            let random = sets::random_rounds(&seats, &sound);
            let trials: Vec<_> = random.iter().flat_map(|pairs| self.trials(pairs)).collect();
            for set in sets::slow_sets(&seats, &trials) {
                let by_leaf = set
                    .ports
                    .chunk_by(|a, b| leaf_of(*a) == leaf_of(*b))
                    .filter(|it| it.len() >= PER_LEAF / 2);
                blamed.extend(by_leaf.map(|ports| Blamed::Part(Part::Leaf(leaf_of(ports[0])))));
            }
            return (blamed, rounds + random.len());
        }
        let mut flows = Vec::new();
        for pairs in leaves::crossings(&places, &sound) {
            for (sender, speeds) in self.round(&pairs).into_iter().enumerate() {
                for (&(a, b), gbps) in pairs.iter().zip(speeds) {
                    let (from, to) = if sender == 0 { (a, b) } else { (b, a) };
                    let (leaves, route) = ([from, to].map(leaf_of), Some(self.route(from, to)));
                    flows.push(Flow {
                        step: 2 * rounds + sender,
                        leaves,
                        gbps,
                        floor: FLOOR,
                        route,
                    });
                }
            }
            rounds += 1;
        }
        let network = Network {
            links: (0..LEAVES * self.uplinks)
                .map(|link| ([link / self.uplinks, self.spine_of(link)], 400.0))
                .collect(),
            trunks: vec![400.0 * self.uplinks as f64; LEAVES],
            trunks_of: (0..LEAVES).map(|leaf| (leaf, vec![leaf])).collect(),
        };
        let faults = spines::locate(&network, &flows).1;
        blamed.extend(
            faults.iter().filter(|it| it.parts.len() == 1).map(|it| Blamed::Part(it.parts[0])),
        );
        assert!(!self.faults.is_empty() || faults.is_empty(), "a healthy fabric: {faults:?}");
        (blamed, rounds)
    }

    /// A leaf whose uplinks are slow in sum stands for them, and a bad switch for its own links.
    fn covers(&self, named: Blamed, fault: Blamed) -> bool {
        match (named, fault) {
            (Blamed::Part(Part::Leaf(leaf)), Blamed::Part(Part::Link(link)))
                if link / self.uplinks == leaf =>
            {
                !self.is_static || self.faults.contains_key(&named)
            }
            (Blamed::Part(Part::Spine(spine)), Blamed::Part(Part::Link(link))) => {
                self.spine_of(link) == spine && self.faults.contains_key(&named)
            }
            _ => named == fault,
        }
    }
}

#[derive(Debug, Default)]
struct Tally {
    faults: usize,
    named: usize,
    healthy_ports_blamed: usize,
    healthy_parts_blamed: usize,
    most_rounds: usize,
}

/// `FABPROV_SEEDS=100` gives the figures of docs/performance.md.
fn tally(is_static: bool, has_map: bool) -> Tally {
    let seeds = std::env::var("FABPROV_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let mut tally = Tally::default();
    for seed in 0..seeds {
        let mut tree = Tree::random(seed, is_static);
        let (blamed, rounds) = tree.locate(has_map);
        tally.most_rounds = tally.most_rounds.max(rounds);
        for &fault in tree.faults.keys().filter(|it| tree.costs_15_percent(**it)) {
            tally.faults += 1;
            tally.named += usize::from(blamed.iter().any(|named| tree.covers(*named, fault)));
        }
        for named in blamed
            .into_iter()
            .filter(|named| !tree.faults.keys().any(|it| tree.covers(*named, *it)))
        {
            *if let Blamed::Port(_) = named {
                &mut tally.healthy_ports_blamed
            } else {
                &mut tally.healthy_parts_blamed
            } += 1;
        }
    }
    println!("static routes: {is_static}, map: {has_map}, {seeds} seeds: {tally:?}");
    tally
}

fn with_a_map(is_static: bool) {
    let tally = tally(is_static, true);
    assert!(
        100 * tally.named >= 99 * tally.faults
            && tally.healthy_ports_blamed + tally.healthy_parts_blamed == 0
            && tally.most_rounds <= 5,
        "{tally:?}"
    );
    for seed in 0..2 {
        assert_eq!(
            Tree { faults: BTreeMap::new(), ..Tree::random(seed, is_static) }.locate(true),
            (BTreeSet::new(), 3)
        );
    }
}

#[test]
fn static_routes_with_a_map() {
    with_a_map(true);
}

#[test]
fn adaptive_routes_with_a_map() {
    with_a_map(false);
}

#[test]
fn without_a_map_some_faults_are_still_named() {
    for is_static in [true, false] {
        assert!(tally(is_static, false).named > 0);
    }
}
