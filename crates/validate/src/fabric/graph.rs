//! A map's switches by number, with their links and their tiers.

use std::collections::{BTreeSet, HashMap, VecDeque};

use fabprov_model::bench::fabric::{Peer, Rate, SwitchPort};

use super::Map;
use crate::results::Subject;

/// A switch and one of its ports.
pub type End = (usize, u8);

pub struct Graph<'a> {
    map: &'a Map,
    /// Those of the map's `switches` first, in their order.
    pub names: Vec<&'a str>,
    by_id: HashMap<&'a str, usize>,
    pub links: Vec<Link>,
    link_at: HashMap<End, usize>,
    /// For each switch, the switch at the far end of each of its links.
    pub neighbours: Vec<Vec<usize>>,
    /// 0 for a leaf, 1 for a spine, and so on.
    pub tiers: Vec<usize>,
    /// The leaves that the map's own hosts are on.
    pub own_leaves: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub ends: [End; 2],
    pub rate: Option<Rate>,
}

impl<'a> Graph<'a> {
    pub fn of(map: &'a Map) -> Self {
        let (mut names, mut by_id) = (Vec::new(), HashMap::new());
        for switch in &map.switches {
            by_id.insert(&*switch.id, names.len());
            names.push(&*switch.name);
        }
        let own_leaves = map.cables.iter().map(|cable| {
            *by_id.entry(&*cable.switch_id).or_insert_with(|| {
                names.push(&cable.switch);
                names.len() - 1
            })
        });
        let own_leaves = own_leaves.collect();
        let (neighbours, tiers) = (vec![Vec::new(); names.len()], vec![usize::MAX; names.len()]);
        let (links, link_at) = Default::default();
        let mut graph = Self { map, names, by_id, links, link_at, neighbours, tiers, own_leaves };
        graph.join();
        graph.rank();
        graph
    }

    fn join(&mut self) {
        for (own, switch) in self.map.switches.iter().enumerate() {
            for SwitchPort { number, peer, rate, .. } in &switch.ports {
                let Peer::Switch { id, port } = peer else { continue };
                let Some(other) = self.number_of(id) else { continue };
                let ends = [(own, *number), (other, *port)];
                if !self.link_at.contains_key(&ends[0]) {
                    self.link_at.extend(ends.map(|end| (end, self.links.len())));
                    self.links.push(Link { ends, rate: *rate });
                    self.neighbours[own].push(other);
                    self.neighbours[other].push(own);
                }
            }
        }
    }

    /// A spine may have a few adapters too, such as the subnet manager's.
    fn rank(&mut self) {
        let is_leaf = |switch: &usize| {
            let adapters =
                self.ports(*switch).iter().filter(|port| matches!(port.peer, Peer::Adapter { .. }));
            let is_full_of_hosts = 3 * adapters.count() >= self.neighbours[*switch].len();
            let is_above_ours =
                self.neighbours[*switch].iter().any(|it| self.own_leaves.contains(it));
            self.own_leaves.contains(switch) || is_full_of_hosts && !is_above_ours
        };
        let mut queue: VecDeque<_> =
            (0..self.names.len()).filter(is_leaf).map(|leaf| (leaf, 0)).collect();
        while let Some((switch, tier)) = queue.pop_front() {
            if self.tiers[switch] == usize::MAX {
                self.tiers[switch] = tier;
                queue.extend(self.neighbours[switch].iter().map(|other| (*other, tier + 1)));
            }
        }
        self.tiers.iter_mut().filter(|tier| **tier == usize::MAX).for_each(|tier| *tier = 1);
    }

    pub fn number_of(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    /// Empty for a switch that only its hosts have told of.
    pub fn ports(&self, switch: usize) -> &'a [SwitchPort] {
        self.map.switches.get(switch).map_or(&[], |switch| &switch.ports)
    }

    pub fn port(&self, (switch, port): End) -> Option<&'a SwitchPort> {
        self.map.switches.get(switch)?.port(port)
    }

    pub fn link_at(&self, end: End) -> Option<usize> {
        self.link_at.get(&end).copied()
    }

    pub fn far_end(&self, end: End) -> Option<End> {
        self.links[self.link_at(end)?].ends.into_iter().find(|other| *other != end)
    }

    /// For each switch, the lowest switch that it reaches without going above `top_tier`.
    pub fn islands(&self, top_tier: usize) -> Vec<usize> {
        let mut islands = vec![usize::MAX; self.names.len()];
        for first in 0..islands.len() {
            let mut waiting = vec![first];
            while let Some(switch) = waiting.pop() {
                if islands[switch] == usize::MAX {
                    islands[switch] = first;
                    let is_low = |it: &&usize| self.tiers[**it].max(self.tiers[switch]) <= top_tier;
                    waiting.extend(self.neighbours[switch].iter().filter(is_low));
                }
            }
        }
        islands
    }

    /// Whether traffic between the map's own hosts may cross this link. Others' leaves are not ours to judge.
    pub fn is_ours(&self, link: &Link) -> bool {
        link.ends.iter().any(|(switch, _)| self.own_leaves.contains(switch))
            || link.ends.iter().all(|(switch, _)| self.tiers[*switch] > 0)
    }

    pub fn place(&self, (switch, port): End) -> String {
        format!("{} port {port}", self.names[switch])
    }

    pub fn switch_subject(&self, switch: usize) -> Subject {
        Subject::Switch { switch: self.names[switch].into() }
    }

    /// The lower end comes first.
    pub fn link_subject(&self, mut ends: [End; 2]) -> Subject {
        ends.sort_by_key(|(switch, _)| self.tiers[*switch]);
        let [from, to] = ends
            .map(|(switch, port)| Subject::SwitchPort { switch: self.names[switch].into(), port });
        Subject::pair(from, to)
    }
}
