//! Works out which uplink, leaf or spine slows the flows that crossed between leaves. It does no I/O.
//!
//! A flow is owed an equal share of each link that it crosses, so a fabric that is oversubscribed, or
//! whose routes collide, passes if it carries that.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::stat::{quantile, sorted};

/// Of a link's rate, as for a host's port.
const SHARE_OF_RATE: f64 = 0.9;
/// Where the routes are not known, flows that are hashed onto links leave a third of them idle.
const SHARE_IF_HASHED: f64 = 0.55;
/// There, chance also sets leaves apart by more.
const SHARE_OF_MEDIAN_IF_HASHED: f64 = 0.8;
/// A switch is at fault if this share of the flows through it is slow.
const MOST: f64 = 0.75;
/// A link stands out if its flows get less than this share of what their neighbours get.
const CONTRAST: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub struct Network {
    /// The two switches of each link, and its rate in Gb/s.
    pub links: Vec<([usize; 2], f64)>,
    /// The rates of bundles of links: a leaf's uplinks, or a pod's.
    pub trunks: Vec<f64>,
    /// For each leaf, the bundles by which traffic leaves it and its pod.
    pub trunks_of: BTreeMap<usize, Vec<usize>>,
}

/// A link, and whether it is crossed from its first end.
pub type Hop = (usize, bool);

#[derive(Clone, Debug)]
pub struct Flow {
    /// The flows of one step ran at the same time.
    pub step: usize,
    pub leaves: [usize; 2],
    pub gbps: f64,
    /// What it must reach with its links to itself.
    pub floor: f64,
    /// By the forwarding tables. That of a dead flow includes the way back.
    pub route: Option<Vec<Hop>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Link(usize),
    Leaf(usize),
    Spine(usize),
}

#[derive(Clone, Debug)]
pub struct Fault {
    /// With several, it cannot tell which. With none, something that many leaves share is slow.
    pub parts: Vec<Part>,
    pub flows: Vec<usize>,
    /// The mean of those flows, and of what they were owed.
    pub gbps: f64,
    pub owed: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    Static,
    /// Or static with no collision to show it, and no fault.
    Adaptive,
    Unknown,
}

struct Analysis<'a> {
    network: &'a Network,
    flows: &'a [Flow],
    owed: Vec<f64>,
    /// The flows that no fault has explained yet.
    open: BTreeSet<usize>,
    faults: Vec<Fault>,
}

pub fn locate(network: &Network, flows: &[Flow]) -> (Routing, Vec<Fault>) {
    let by_trunks = shares(flows, |flow| trunks(network, flow), |(trunk, _)| network.trunks[trunk]);
    let by_routes = shares(
        flows,
        |flow| flow.route.clone().unwrap_or_default(),
        |(link, _)| network.links[link].1,
    );
    let colliding = (0..flows.len()).filter(|&flow| by_routes[flow] < 0.7 * by_trunks[flow]);
    let escaped = sorted(colliding.map(|flow| flows[flow].gbps / by_routes[flow]));
    let (routing, owed) =
        if 10 * flows.iter().filter(|flow| flow.route.is_none()).count() > flows.len() {
            (Routing::Unknown, by_trunks)
        } else if quantile(&escaped, 0.25) > 1.4 {
            (Routing::Adaptive, by_trunks)
        } else {
            (Routing::Static, by_routes.iter().zip(by_trunks).map(|(a, b)| a.min(b)).collect())
        };
    let mut analysis =
        Analysis { network, flows, owed, open: (0..flows.len()).collect(), faults: Vec::new() };
    analysis.whole_fabric(routing);
    if routing == Routing::Static {
        analysis.switches();
        analysis.links();
    }
    analysis.leaf_totals(routing);
    analysis.leftovers(routing);
    (routing, analysis.faults)
}

fn trunks(network: &Network, flow: &Flow) -> Vec<Hop> {
    let [from, to] =
        flow.leaves.map(|leaf| network.trunks_of.get(&leaf).map_or(&[][..], Vec::as_slice));
    let up = from.iter().filter(|it| !to.contains(it)).map(|trunk| (*trunk, true));
    up.chain(to.iter().filter(|it| !from.contains(it)).map(|trunk| (*trunk, false))).collect()
}

/// For each flow, its floor or its share of the most crowded of its hops.
fn shares(flows: &[Flow], hops: impl Fn(&Flow) -> Vec<Hop>, rate: impl Fn(Hop) -> f64) -> Vec<f64> {
    let mut users = BTreeMap::<_, f64>::new();
    for flow in flows {
        hops(flow).into_iter().for_each(|hop| *users.entry((flow.step, hop)).or_default() += 1.0);
    }
    let share = |flow: &Flow, hop| SHARE_OF_RATE * rate(hop) / users[&(flow.step, hop)];
    flows
        .iter()
        .map(|flow| hops(flow).into_iter().map(|hop| share(flow, hop)).fold(flow.floor, f64::min))
        .collect()
}

impl Analysis<'_> {
    /// 1 or more is a pass.
    fn score(&self, flows: &[usize]) -> f64 {
        let sum = |of: &dyn Fn(usize) -> f64| flows.iter().map(|flow| of(*flow)).sum::<f64>();
        sum(&|flow| self.flows[flow].gbps) / sum(&|flow| self.owed[flow])
    }

    fn is_slow(&self, flow: usize) -> bool {
        self.flows[flow].gbps < self.owed[flow]
    }

    fn median(&self, flows: impl IntoIterator<Item = usize>) -> f64 {
        quantile(&sorted(flows.into_iter().map(|flow| self.score(&[flow]))), 0.5)
    }

    fn blame(&mut self, parts: Vec<Part>, flows: Vec<usize>) {
        for flow in &flows {
            self.open.remove(flow);
        }
        let mean = |of: &dyn Fn(usize) -> f64| {
            flows.iter().map(|flow| of(*flow)).sum::<f64>() / flows.len() as f64
        };
        let (gbps, owed) = (mean(&|flow| self.flows[flow].gbps), mean(&|flow| self.owed[flow]));
        self.faults.push(Fault { parts, flows, gbps, owed });
    }

    fn hops(&self, flow: usize) -> &[Hop] {
        self.flows[flow].route.as_deref().unwrap_or_default()
    }

    fn parts_of(&self, flow: usize) -> BTreeSet<Part> {
        let leaves = self.flows[flow].leaves;
        let switches =
            self.hops(flow).iter().flat_map(|(link, _)| self.network.links[*link].0).chain(leaves);
        switches
            .map(|it| if leaves.contains(&it) { Part::Leaf(it) } else { Part::Spine(it) })
            .collect()
    }

    fn open_by<K: Ord, I: IntoIterator<Item = K>>(
        &self,
        keys: impl Fn(usize) -> I,
    ) -> BTreeMap<K, Vec<usize>> {
        let mut groups = BTreeMap::<K, Vec<usize>>::new();
        for &flow in &self.open {
            keys(flow).into_iter().for_each(|key| groups.entry(key).or_default().push(flow));
        }
        groups
    }

    fn whole_fabric(&mut self, routing: Routing) {
        let all: Vec<_> = self.open.iter().copied().collect();
        let is_slow = match routing {
            Routing::Unknown => self.score(&all) < SHARE_IF_HASHED / SHARE_OF_RATE,
            _ => {
                all.iter().filter(|flow| self.is_slow(**flow)).count() as f64
                    > 0.9 * all.len() as f64
            }
        };
        if is_slow {
            self.blame(Vec::new(), all);
        }
    }

    /// Again and again, blames the suspect that explains most slow flows, with those that explain the same.
    fn cover(&mut self, suspects: impl Fn(&Self) -> Vec<(Part, Vec<usize>)>) {
        loop {
            let mut suspects = suspects(self);
            suspects.sort_by_key(|(_, flows)| std::cmp::Reverse(flows.len()));
            let (mut taken, before) = (BTreeSet::<usize>::new(), self.faults.len());
            for (_, flows) in &suspects {
                // One that shares flows with a blamed suspect is looked at afresh.
                if flows.iter().all(|flow| !taken.contains(flow)) {
                    let alike = suspects.iter().filter(|(_, others)| others == flows);
                    self.blame(alike.map(|(part, _)| *part).collect(), flows.clone());
                }
                taken.extend(flows);
            }
            if self.faults.len() == before {
                return;
            }
        }
    }

    fn switches(&mut self) {
        self.cover(|this| {
            let through = this.open_by(|flow| this.parts_of(flow)).into_iter();
            let is_suspect = |(_, flows): &(Part, Vec<usize>)| {
                let slow: Vec<_> =
                    flows.iter().copied().filter(|flow| this.is_slow(*flow)).collect();
                let by_link = |link: &usize| {
                    slow.iter().all(|it| this.hops(*it).iter().any(|hop| hop.0 == *link))
                };
                let one_link_would_do =
                    slow.first().is_none_or(|it| this.hops(*it).iter().any(|hop| by_link(&hop.0)));
                slow.len() as f64 >= MOST * flows.len() as f64 && !one_link_would_do
            };
            through.filter(is_suspect).collect()
        });
    }

    fn links(&mut self) {
        let mut loads = BTreeMap::<Hop, BTreeMap<usize, f64>>::new();
        for (flow, Flow { step, gbps, .. }) in self.flows.iter().enumerate() {
            self.hops(flow)
                .iter()
                .for_each(|hop| *loads.entry(*hop).or_default().entry(*step).or_default() += gbps);
        }
        // A link held a flow back only if it was as full then as it ever was, and short of its rate.
        let could_hold = |this: &Self, hop: &Hop, flow: usize| {
            let most = loads[hop].values().copied().fold(0.0, f64::max);
            most < SHARE_OF_RATE * this.network.links[hop.0].1
                && loads[hop][&this.flows[flow].step] >= 0.85 * most
        };
        self.cover(|this| {
            let at_leaf = this.open_by(|flow| this.flows[flow].leaves);
            let held = this.open_by(|flow| {
                let hops = this
                    .hops(flow)
                    .iter()
                    .filter(|hop| this.is_slow(flow) && could_hold(this, hop, flow));
                BTreeSet::from_iter(hops.map(|(link, _)| *link))
            });
            let stands_out = |flows: &[usize]| {
                let beside = flows.iter().flat_map(|flow| this.flows[*flow].leaves).map(|leaf| {
                    quantile(&sorted(at_leaf[&leaf].iter().map(|it| this.score(&[*it]))), 0.75)
                });
                this.score(flows) < CONTRAST * beside.fold(f64::INFINITY, f64::min)
            };
            let suspects =
                held.into_iter().filter(|(_, flows)| flows.len() > 1 && stands_out(flows));
            suspects.map(|(link, flows)| (Part::Link(link), flows)).collect()
        });
    }

    fn leaf_totals(&mut self, routing: Routing) {
        let at_leaf = self.open_by(|flow| self.flows[flow].leaves);
        let bar = match routing {
            Routing::Unknown => {
                SHARE_OF_MEDIAN_IF_HASHED
                    * quantile(&sorted(at_leaf.values().map(|it| self.score(it))), 0.5)
            }
            _ => 1.0,
        };
        // The slowest first, as it drags down the leaves that it faced.
        let mut order: Vec<_> =
            at_leaf.iter().filter(|(_, flows)| self.score(flows) < bar.min(1.0)).collect();
        order.sort_by(|a, b| self.score(a.1).total_cmp(&self.score(b.1)));
        let mut with_their_plane = Vec::new();
        for (&leaf, flows) in order {
            let flows: Vec<_> =
                flows.iter().copied().filter(|flow| self.open.contains(flow)).collect();
            if flows.is_empty() || self.score(&flows) >= bar.min(1.0) {
                continue;
            }
            let usual = quantile(
                &sorted(self.plane_of(leaf, &at_leaf).iter().map(|it| self.score(&at_leaf[it]))),
                0.75,
            );
            if self.score(&flows) > CONTRAST * usual {
                with_their_plane.push(flows);
                continue;
            }
            let mut faced = BTreeMap::<usize, Vec<usize>>::new();
            for &flow in &flows {
                let other = self.flows[flow].leaves.into_iter().find(|it| *it != leaf);
                faced.entry(other.unwrap_or(leaf)).or_default().push(flow);
            }
            faced.retain(|_, flows| self.score(flows) < bar.min(1.0));
            // Slow with one leaf only, it may be that one's fault, unless that one did well elsewhere.
            let is_cleared = |other: &usize| {
                let elsewhere =
                    Vec::from_iter(at_leaf[other].iter().copied().filter(|it| !flows.contains(it)));
                !elsewhere.is_empty() && self.median(elsewhere) >= bar.min(1.0)
            };
            let has_passed = faced.values().map(Vec::len).sum::<usize>() < flows.len();
            let rivals =
                faced.keys().filter(|other| faced.len() == 1 && (has_passed || !is_cleared(other)));
            self.blame(
                [&leaf].into_iter().chain(rivals).map(|it| Part::Leaf(*it)).collect(),
                flows,
            );
        }
        // Leaves that are no slower than the rest share a cause above them, such as a spine.
        let shared = with_their_plane
            .into_iter()
            .map(|flows| Vec::from_iter(flows.iter().copied().filter(|it| self.open.contains(it))));
        let shared =
            BTreeSet::from_iter(shared.filter(|flows| self.score(flows) < bar.min(1.0)).flatten());
        if !shared.is_empty() {
            self.blame(Vec::new(), shared.into_iter().collect());
        }
    }

    /// The leaves that flows join to this one, directly or not.
    fn plane_of(&self, leaf: usize, at_leaf: &BTreeMap<usize, Vec<usize>>) -> BTreeSet<usize> {
        let (mut plane, mut waiting) = (BTreeSet::new(), vec![leaf]);
        while let Some(leaf) = waiting.pop() {
            if plane.insert(leaf) {
                waiting.extend(at_leaf[&leaf].iter().flat_map(|flow| self.flows[*flow].leaves));
            }
        }
        plane
    }

    /// Flows that are far too slow, and that nothing above explains.
    fn leftovers(&mut self, routing: Routing) {
        let bar = if routing == Routing::Static { 0.8 } else { 0.1 };
        let slow: Vec<_> =
            self.open.iter().copied().filter(|flow| self.score(&[*flow]) < bar).collect();
        let links =
            slow.iter().flat_map(|flow| self.hops(*flow)).map(|(link, _)| Part::Link(*link));
        let leaves = slow.iter().flat_map(|flow| self.flows[*flow].leaves).map(Part::Leaf);
        let parts: BTreeSet<_> =
            if routing == Routing::Static { links.collect() } else { leaves.collect() };
        if !slow.is_empty() {
            self.blame(parts.into_iter().collect(), slow);
        }
    }
}
