//! The rounds that load the spines: their pairs, and what their speeds say of the switches.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::bench::fabric::RouteQuery;

use super::members::Member;
use super::readings::PathReadings;
use super::score::{self, write_floor};
use super::settings::Settings;
use crate::fabric::{Graph, Map, Survey};
use crate::locate::leaves::{self, Place};
use crate::locate::spines::{self, Fault, Flow, Hop, Network, Part, Routing};
use crate::locate::{Pair, Trial, sets};
use crate::results::{Code, Finding, Severity, Sheet, Subject, figure};

const SPINES: &str = "spines";
const PARTS_NAMED: usize = 6;

pub struct Crossing<'a> {
    map: &'a Map,
    graph: Graph<'a>,
    places: Vec<Place>,
}

impl<'a> Crossing<'a> {
    /// Also seats the members by leaf, unless the settings say who meets whom.
    pub fn new(map: &'a Map, members: &mut [Member], settings: &Settings) -> Self {
        let graph = Graph::of(map);
        let fabrics = graph.islands(usize::MAX);
        let leaves: BTreeMap<_, _> =
            map.cables.iter().map(|it| (it.subject(), graph.number_of(&it.switch_id))).collect();
        let place = |member: &Member| {
            let leaf = leaves.get(member.subject).copied().flatten();
            let fabric =
                leaf.filter(|leaf| !graph.ports(*leaf).is_empty()).map(|leaf| fabrics[leaf]);
            Place { seat: member.seat, leaf, fabric }
        };
        let places: Vec<_> = members.iter().map(place).collect();
        let is_lone = members.iter().all(|member| member.seat.host == members[0].seat.host);
        if !is_lone && !settings.all_pairs && settings.against.is_none() {
            for (member, (seat, leaf)) in members.iter_mut().zip(leaves::seats(&places)) {
                (member.seat, member.leaf) = (seat, leaf.map(|leaf| graph.names[leaf].to_owned()));
            }
        }
        Self { map, graph, places }
    }

    fn has_leaves(&self) -> bool {
        2 * self.places.iter().filter(|place| place.leaf.is_some()).count() > self.places.len()
    }

    /// `sound` are the ports that have met their floor.
    pub fn rounds(&self, sound: &[usize]) -> Vec<Vec<Pair>> {
        match self.has_leaves() {
            true => leaves::crossings(&self.places, sound),
            false => {
                sets::random_rounds(&Vec::from_iter(self.places.iter().map(|it| it.seat)), sound)
            }
        }
    }

    fn query(&self, path: &PathReadings, sender: usize) -> Option<RouteQuery> {
        let leaf = self.places.get([path.ends.0, path.ends.1][sender])?.leaf?;
        Some(RouteQuery {
            from: self.map.switches.get(leaf)?.id.clone(),
            to_lid: path.addresses?[1 - sender].lid?,
        })
    }

    pub fn route_queries(&self, rounds: &[Vec<PathReadings>]) -> Vec<RouteQuery> {
        let queries =
            rounds.iter().flatten().flat_map(|path| [0, 1].map(|sender| self.query(path, sender)));
        BTreeSet::from_iter(queries.flatten()).into_iter().collect()
    }

    fn route(&self, query: &RouteQuery, exits: &[u8]) -> Option<Vec<Hop>> {
        let mut switch = self.graph.number_of(&query.from)?;
        // The last exit leads to the adapter.
        let hops = exits.split_last()?.1.iter().map(|&port| {
            let (end, link) = ((switch, port), self.graph.link_at((switch, port))?);
            switch = self.graph.far_end(end)?.0;
            Some((link, self.graph.links[link].ends[0] == end))
        });
        hops.collect()
    }

    fn network(&self, members: &[Member], oversubscription: f64) -> Network {
        let graph = &self.graph;
        let line_rate = members.iter().map(|member| member.line_rate).fold(0.0, f64::max);
        let links = graph
            .links
            .iter()
            .map(|it| (it.ends.map(|end| end.0), it.rate.map_or(line_rate, |rate| rate.gbps())));
        let (links, pods): (Vec<_>, _) = (links.collect(), graph.islands(1));
        // Each switch has a bundle for its own uplinks, and a second for those of the pod named after it.
        let count = graph.names.len();
        let mut trunks = vec![0.0; 2 * count];
        for &([a, b], gbps) in &links {
            for (own, other) in [(a, b), (b, a)] {
                match (graph.tiers[own], graph.tiers[other]) {
                    (0, _) => trunks[own] += gbps,
                    (1, 2) => trunks[count + pods[own]] += gbps,
                    _ => {}
                }
            }
        }
        for (member, leaf) in
            members.iter().zip(&self.places).filter_map(|(it, place)| Some((it, place.leaf?)))
        {
            if graph.ports(leaf).is_empty() {
                trunks[leaf] += member.line_rate / oversubscription;
            }
        }
        let of_leaf = |&leaf: &usize| {
            (leaf, [leaf, count + pods[leaf]].into_iter().filter(|it| trunks[*it] > 0.0).collect())
        };
        Network { trunks_of: graph.own_leaves.iter().map(of_leaf).collect(), links, trunks }
    }

    fn flows(&self, tested: &Tested) -> Vec<Flow> {
        let routes = tested.after.iter().flat_map(|it| it.swept()).flat_map(|swept| &swept.routes);
        let routes: BTreeMap<_, _> =
            routes.map(|(query, exits)| (query, self.route(query, exits))).collect();
        let mut flows = Vec::new();
        for (round, path) in tested.paths() {
            let route = |sender| routes.get(&self.query(path, sender)?)?.clone();
            for (sender, ports) in
                [[path.ends.0, path.ends.1], [path.ends.1, path.ends.0]].into_iter().enumerate()
            {
                let [Some(from), Some(to)] = ports.map(|port| self.places[port].leaf) else {
                    continue;
                };
                let floor =
                    write_floor(tested.members, tested.settings, path, path.main_memory(), sender);
                let (gbps, floor) = (path.gbps(sender), floor.map_or(0.0, |floor| floor.value));
                let way_back = route(1 - sender).filter(|_| gbps == 0.0).unwrap_or_default();
                let route = route(sender).map(|there| [there, way_back].concat());
                flows.push(Flow {
                    step: 2 * round + sender,
                    leaves: [from, to],
                    gbps,
                    floor,
                    route,
                });
            }
        }
        flows
    }

    pub fn judge(&self, tested: &Tested, oversubscription: f64, sheet: &mut Sheet) {
        for path in tested.rounds.iter().flatten() {
            path.enter_mishaps(tested.members, SPINES, sheet);
        }
        if !self.has_leaves() {
            return self.judge_random(tested, sheet);
        }
        let flows = self.flows(tested);
        let (routing, faults) =
            spines::locate(&self.network(tested.members, oversubscription), &flows);
        for fault in &faults {
            let finding = self.describe(fault);
            sheet.check(SPINES, &finding.subject.clone()).judged([finding]);
        }
        let total = |of: fn(&Flow) -> f64| flows.iter().map(of).sum::<f64>();
        let share = total(|flow| flow.gbps) * oversubscription / total(|flow| flow.floor);
        if routing == Routing::Unknown && faults.is_empty() && share < 1.0 {
            let evidence = format!(
                "with every port sending across, the leaves carry {:.0}% of the floor",
                100.0 * share
            );
            let cause = "flows that collide on uplinks, fewer uplinks than ports, or slow spines";
            sheet.add(
                Finding::new(Code::SPINES_SLOW, Subject::Fleet, evidence)
                    .cause(cause)
                    .severity(Severity::Warning),
            );
        }
        let mut counts = BTreeMap::<usize, (usize, usize)>::new();
        self.places
            .iter()
            .filter_map(|place| place.leaf)
            .for_each(|leaf| counts.entry(leaf).or_default().0 += 1);
        flows.iter().for_each(|flow| counts.entry(flow.leaves[0]).or_default().1 += 1);
        for (leaf, (ports, sent)) in counts {
            let check = sheet.check(SPINES, &self.graph.switch_subject(leaf));
            match sent {
                // Over both rounds, so half of its ports or more.
                _ if sent >= ports => check.judged([]),
                0 => check.not_applicable("no tested port is on another leaf that it can reach"),
                _ => check
                    .not_applicable("too few tested ports are on other leaves to load its uplinks"),
            }
        }
    }

    fn describe(&self, Fault { parts, flows, gbps, owed }: &Fault) -> Finding {
        let subject = |part: &Part| match *part {
            Part::Link(link) => self.graph.link_subject(self.graph.links[link].ends),
            Part::Leaf(switch) | Part::Spine(switch) => self.graph.switch_subject(switch),
        };
        let speed = format!(
            "ran at {} Gb/s on average; their links allow at least {}",
            figure(*gbps),
            figure(*owed)
        );
        let count = flows.len();
        let code = match parts[..] {
            [Part::Link(_)] => Code::UPLINK_SLOW,
            [Part::Leaf(_)] => Code::LEAF_SLOW,
            [Part::Spine(_)] => Code::SPINE_SLOW,
            [] => {
                return Finding::new(
                    Code::SPINES_SLOW,
                    Subject::Fleet,
                    format!("{count} flows between leaves {speed}. No one leaf stands out"),
                );
            }
            _ => {
                let named = Vec::from_iter(
                    parts.iter().take(PARTS_NAMED).map(|it| subject(it).to_string()),
                )
                .join("; ");
                let evidence = format!(
                    "{count} flows {speed}. It cannot tell which of {} parts is at fault: {named}",
                    parts.len()
                );
                return Finding::new(
                    Code::SPINES_SLOW,
                    Subject::Paths { paths: parts.iter().map(subject).collect() },
                    evidence,
                );
            }
        };
        Finding::new(code, subject(&parts[0]), format!("the {count} flows through it {speed}"))
    }

    fn judge_random(&self, tested: &Tested, sheet: &mut Sheet) {
        let trial = |(_, path): (usize, &PathReadings)| Trial {
            ends: path.ends,
            score: path.gbps(0).min(path.gbps(1)) / score::line_rate(tested.members, path.ends),
        };
        let trials: Vec<_> = tested.paths().map(trial).collect();
        let seats: Vec<_> = self.places.iter().map(|place| place.seat).collect();
        let subject = |port: usize| tested.members[port].subject.clone();
        for set in sets::slow_sets(&seats, &trials) {
            let mut evidence = format!(
                "{} ports each passed with one peer, but ran at {:.0}% of the usual speed with every random one",
                set.ports.len(),
                100.0 * set.share
            );
            if set.by_chance >= 0.5 {
                evidence += &format!("; about {:.0} may be listed by chance", set.by_chance);
            }
            let ports = Subject::Paths { paths: set.ports.into_iter().map(subject).collect() };
            sheet.check(SPINES, &ports).judged([Finding::new(
                Code::HOSTS_CUT_OFF,
                ports.clone(),
                evidence,
            )]);
        }
        let dead = trials.iter().filter(|trial| trial.score == 0.0);
        let paths: Vec<_> =
            dead.map(|it| Subject::pair(subject(it.ends.0), subject(it.ends.1))).collect();
        if !paths.is_empty() {
            let (paths, evidence) =
                (Subject::Paths { paths }, "no data got through, although both ends work");
            sheet.check(SPINES, &paths).judged([Finding::new(
                Code::RDMA_PATHS_SLOW,
                paths.clone(),
                evidence,
            )]);
        }
        sheet.check(SPINES, &Subject::Fleet).not_applicable(match trials.is_empty() {
            true => "the switches are not visible, so no round loaded the spines",
            false => "the switches are not visible, so only random pairs crossed the spines",
        });
    }
}

/// What the crossing rounds measured.
pub struct Tested<'a> {
    pub members: &'a [Member<'a>],
    pub settings: &'a Settings,
    pub rounds: &'a [Vec<PathReadings>],
    pub after: Option<&'a Survey>,
}

impl Tested<'_> {
    /// Those whose ends both did their part, each with its round.
    fn paths(&self) -> impl Iterator<Item = (usize, &PathReadings)> {
        let all = self
            .rounds
            .iter()
            .enumerate()
            .flat_map(|(round, paths)| paths.iter().map(move |it| (round, it)));
        all.filter(|(_, it)| {
            !it.is_cut_short
                && it.unusable == [None, None]
                && it.ends.0.max(it.ends.1) < self.members.len()
        })
    }
}
