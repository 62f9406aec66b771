//! Walks an InfiniBand fabric, breadth first.

use std::collections::HashMap;

use fabprov_model::bench::fabric::{Peer, RouteQuery, Sweep, Swept, Switch, SwitchPort, guid_text};
use fabprov_model::bench::{Failure, FailureKind, Outcome};

use super::management::{LIDS_A_BLOCK, MOST_HOPS, Manager, Node};
use crate::bench::{Run, State};

/// A switch that leaves this many questions in a row unanswered is not asked the rest.
const PATIENCE: usize = 3;

struct Walk {
    manager: Manager,
    switches: Vec<Switch>,
    /// For each switch: the path to it, and how many ports it has.
    ways: Vec<(Vec<u8>, u8)>,
    by_id: HashMap<String, usize>,
    /// The far ends of the links that were followed, which need no second question.
    followed: HashMap<(usize, u8), Peer>,
    tables: HashMap<(usize, u16), Option<[u8; 64]>>,
}

impl Run for Sweep {
    fn run(self, _: &mut State) -> Outcome<Swept> {
        let manager =
            Manager::open(&self.port).map_err(|why| FailureKind::Unsupported.because(why))?;
        let (switches, ways, by_id, followed, tables) = Default::default();
        let mut walk = Walk { manager, switches, ways, by_id, followed, tables };
        let path = vec![self.port.port];
        let first = walk.manager.node(&path).filter(|node| node.is_switch);
        walk.meet(
            &first.ok_or_else(|| Failure::failed("the port's switch does not answer"))?,
            path,
        );
        let mut next = 0;
        while next < walk.switches.len() {
            walk.visit(next);
            next += 1;
        }
        let routes = self.routes.into_iter().filter_map(|query| {
            let exits = walk.route(&query)?;
            Some((query, exits))
        });
        Ok(Swept { routes: routes.collect(), switches: walk.switches })
    }
}

impl Walk {
    fn meet(&mut self, node: &Node, path: Vec<u8>) -> usize {
        let id = guid_text(node.guid);
        *self.by_id.entry(id.clone()).or_insert_with(|| {
            let name = self.manager.name(&path).unwrap_or_else(|| id.clone());
            self.switches.push(Switch { id, name, ports: Vec::new() });
            self.ways.push((path, node.ports));
            self.switches.len() - 1
        })
    }

    fn visit(&mut self, switch: usize) {
        let (path, ports) = self.ways[switch].clone();
        let lid = self.manager.port(&path, 0).map(|own| own.lid).filter(|lid| *lid != 0);
        let (mut unanswered, mut uncounted) = (0, 0);
        for number in 1..=ports {
            let info = (unanswered < PATIENCE).then(|| self.manager.port(&path, number)).flatten();
            unanswered = if info.is_some() { 0 } else { unanswered + 1 };
            let mut port = SwitchPort { number, peer: Peer::Silent, rate: None, errors: None };
            if let Some(info) = info {
                port.rate = info.rate.filter(|_| info.is_up);
                port.peer = if info.is_up { self.follow(switch, number) } else { Peer::Down };
                let lid = lid.filter(|_| uncounted < PATIENCE);
                port.errors = lid.and_then(|lid| self.manager.errors(lid, number));
                uncounted = if port.errors.is_some() { 0 } else { uncounted + 1 };
            }
            self.switches[switch].ports.push(port);
        }
    }

    fn follow(&mut self, switch: usize, port: u8) -> Peer {
        if let Some(known) = self.followed.remove(&(switch, port)) {
            return known;
        }
        let path = [&self.ways[switch].0[..], &[port]].concat();
        match self.manager.node(&path) {
            None => Peer::Silent,
            Some(node) if node.is_switch => {
                let (other, id) = (self.meet(&node, path), self.switches[switch].id.clone());
                self.followed.insert((other, node.entry_port), Peer::Switch { id, port });
                Peer::Switch { id: guid_text(node.guid), port: node.entry_port }
            }
            Some(node) => Peer::Adapter { guid: guid_text(node.port_guid), name: String::new() },
        }
    }

    fn route(&mut self, RouteQuery { from, to_lid }: &RouteQuery) -> Option<Vec<u8>> {
        let (mut switch, mut exits) = (*self.by_id.get(from)?, Vec::new());
        while exits.len() < MOST_HOPS {
            let block = to_lid / LIDS_A_BLOCK;
            let read = || self.manager.forwarding(&self.ways[switch].0, block);
            let table = self.tables.entry((switch, block)).or_insert_with(read).as_ref()?;
            let exit = table[usize::from(to_lid % LIDS_A_BLOCK)];
            exits.push(exit);
            match &self.switches[switch].port(exit)?.peer {
                Peer::Switch { id, .. } => switch = *self.by_id.get(id)?,
                Peer::Adapter { .. } => return Some(exits),
                Peer::Down | Peer::Silent => return None,
            }
        }
        None
    }
}
