//! Tells the rails from the other ports. A rail that is down or slow stays a rail, and a machine that
//! has lost a part keeps the rest of its layout.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::stat::mode;

use super::assign;
use super::layout::{Layout, Placement, Role, Source};
use super::tree::Tree;
use crate::facts::gpus::Gpu;
use crate::facts::ports::{LinkLayer, Port, State};

/// The rate of the ports through which an HGX B200 manages its NVSwitches, where they are up.
const MANAGEMENT_GBPS: f64 = 100.0;

/// Rails are adapters of one model on one kind of network.
type Model = (LinkLayer, Option<u16>);

fn model(port: &Port) -> Model {
    (port.link_layer, port.device_id)
}

fn top_rate<'a>(ports: impl IntoIterator<Item = &'a &'a Port>) -> u32 {
    ports.into_iter().filter_map(|port| port.rate_gbps).fold(0.0, f64::max) as u32
}

/// GPUs and ports that hang from one root port.
#[derive(Default)]
struct Switch<'a> {
    gpus: Vec<usize>,
    ports: Vec<&'a Port>,
    rails: Vec<&'a Port>,
}

/// `None` if the tree does not put adapters beside the GPUs.
pub fn from_tree(gpus: &[Gpu], ports: &[Port], tree: &Tree) -> Option<Layout> {
    let mut draft = Draft::new(ports);
    let mut switches = BTreeMap::<&String, Switch>::new();
    for (number, gpu) in gpus.iter().enumerate() {
        if let Some(top) = tree.above(&gpu.pci).first() {
            switches.entry(top).or_default().gpus.push(number);
        }
    }
    let mut distant = Vec::new();
    for port in ports {
        let top = port.pci.as_deref().and_then(|pci| tree.above(pci).first());
        match top.and_then(|top| switches.get_mut(top)) {
            Some(switch) => switch.ports.push(port),
            None => distant.push(port),
        }
    }
    let mut switches: Vec<_> = switches.into_values().collect();
    draft.set_management_aside(&mut distant, gpus);
    let rail_model = rail_model(&switches, gpus.len(), &distant)?;
    draft.leave_out(&distant, "it shares no PCIe switch with a GPU");

    let near = switches.iter().flat_map(|switch| &switch.ports).copied();
    let mut alike: Vec<_> = near.filter(|port| model(port) == rail_model).collect();
    draft.set_uncabled_aside(&mut alike);
    for switch in &mut switches {
        switch.rails = switch.ports.iter().copied().filter(|port| alike.contains(port)).collect();
    }
    even_out(&mut switches, rail_model, tree, &mut draft);

    for switch in &switches {
        let served = assign::evenly(switch.rails.len(), switch.gpus.len(), |port, gpu| {
            let pci = switch.rails[port].pci.as_deref().unwrap_or_default();
            tree.shared_bridges(pci, &gpus[switch.gpus[gpu]].pci)
        });
        for (port, own) in switch.rails.iter().zip(served) {
            draft.add_rail(port, own.into_iter().map(|gpu| switch.gpus[gpu]).collect());
        }
    }
    Some(draft.finish(Some(tree.source.clone())))
}

/// The model that is beside most GPUs.
fn rail_model(switches: &[Switch], gpus: usize, distant: &[&Port]) -> Option<Model> {
    let near: Vec<_> = switches.iter().flat_map(|switch| &switch.ports).copied().collect();
    let gpus_beside = |kind: Model| -> usize {
        let has_it = |switch: &&Switch| switch.ports.iter().any(|port| model(port) == kind);
        switches.iter().filter(has_it).map(|switch| switch.gpus.len()).sum()
    };
    let models: BTreeSet<_> = near.iter().map(|port| model(port)).collect();
    let best = models.into_iter().max_by_key(|&kind| {
        let (beside, alike) = (gpus_beside(kind), near.iter().filter(|port| model(port) == kind));
        let serves_most = 2 * beside > gpus;
        let is_infiniband = kind.0 == LinkLayer::InfiniBand;
        (serves_most, serves_most && is_infiniband, beside, is_infiniband, top_rate(alike))
    })?;
    let has_better = best.0 != LinkLayer::InfiniBand
        && distant.iter().any(|port| port.link_layer == LinkLayer::InfiniBand);
    let twice_beside = 2 * gpus_beside(best);
    (twice_beside > gpus || twice_beside == gpus && !has_better).then_some(best)
}

/// A board repeats its wiring for each switch. So where one has more adapters than the others, the
/// extra one is in an unusual slot; and where one has fewer, an adapter of another model in the usual
/// slot is a replacement.
fn even_out<'a>(
    switches: &mut [Switch<'a>],
    rail_model: Model,
    tree: &Tree,
    draft: &mut Draft<'a>,
) {
    let slot = |port: &Port| -> Vec<String> {
        let pci = port.pci.as_deref().unwrap_or_default();
        let path = tree.above(pci).iter().skip(1).map(String::as_str).chain([pci]);
        path.map(|address| address.rsplit(':').next().unwrap_or_default().to_owned()).collect()
    };
    let usual_gpus = mode(switches.iter().map(|switch| switch.gpus.len())).unwrap_or(1);
    let counts: Vec<_> = switches.iter().map(|switch| switch.rails.len()).collect();
    let usual = counts.iter().copied().filter(|count| *count > 0).max_by_key(|&count| {
        let divides_evenly = count.is_multiple_of(usual_gpus) || usual_gpus.is_multiple_of(count);
        (counts.iter().filter(|other| **other == count).count(), divides_evenly, count)
    });
    let usual = usual.unwrap_or(0);
    let mut uses = BTreeMap::<_, usize>::new();
    for port in switches.iter().flat_map(|switch| &switch.rails) {
        *uses.entry(slot(port)).or_default() += 1;
    }
    let is_usual = |port: &Port| uses.get(&slot(port)).is_some_and(|uses| 2 * uses > counts.len());

    let mut extras = Vec::new();
    for switch in switches.iter_mut() {
        let room = usual.max(usual * switch.gpus.len() / usual_gpus);
        if switch.rails.len() > room {
            let mut ranked = switch.rails.clone();
            ranked.sort_by_key(|port| Reverse((is_usual(port), top_rate([port]))));
            extras.extend(ranked.split_off(room));
        }
    }
    let extra_slots: Vec<_> = extras.iter().filter(|it| !is_usual(it)).map(|it| slot(it)).collect();
    for switch in switches {
        let is_extra =
            |port: &mut &Port| extras.contains(port) || extra_slots.contains(&slot(port));
        let extra: Vec<_> = switch.rails.extract_if(.., is_extra).collect();
        draft.leave_out(
            &extra,
            "it is a further adapter on a switch, in another slot than the rails",
        );
        let replacements = switch.ports.iter().filter(|port| {
            model(port) != rail_model && port.link_layer == rail_model.0 && is_usual(port)
        });
        let lacking = usual.saturating_sub(switch.rails.len());
        switch.rails.extend(replacements.take(lacking));
    }
}

/// By the kinds of adapter alone.
pub fn guess(gpus: &[Gpu], ports: &[Port]) -> Layout {
    let mut draft = Draft::new(ports);
    let mut rest: Vec<_> = ports.iter().collect();
    draft.set_management_aside(&mut rest, gpus);
    let mut models = BTreeMap::<Model, Vec<&Port>>::new();
    for port in rest {
        models.entry(model(port)).or_default().push(port);
    }
    let best = models.into_iter().max_by_key(|((layer, device_id), alike)| {
        let is_enough = 2 * alike.len() >= gpus.len();
        let has_one_each = alike.len() >= gpus.len();
        let is_infiniband = *layer == LinkLayer::InfiniBand;
        let is_dpu = alike.iter().any(|port| port.is_dpu());
        let is_hardware = device_id.is_some();
        (is_enough, !is_dpu, has_one_each, is_infiniband, is_hardware, top_rate(alike), alike.len())
    });
    let mut rails = best.map(|(_, alike)| alike).unwrap_or_default();
    draft.set_uncabled_aside(&mut rails);

    let fastest = top_rate(&rails);
    let (fast, slow): (Vec<_>, Vec<_>) =
        rails.iter().partition(|port| top_rate([*port]) == fastest);
    let fits = |count: usize| gpus.len() > 1 && count.is_multiple_of(gpus.len());
    if !fits(rails.len()) && fits(fast.len()) {
        draft.leave_out(&slow, "each GPU has a faster adapter");
        rails = fast;
    }
    rails.sort_by_key(|port| &port.pci);
    for (port, served) in rails.iter().zip(assign::by_numa_node(&rails, gpus)) {
        draft.add_rail(port, served);
    }
    draft.finish(None)
}

/// A layout in the making.
struct Draft<'a> {
    ports: &'a [Port],
    placed: Vec<Placement>,
}

impl<'a> Draft<'a> {
    fn new(ports: &'a [Port]) -> Self {
        Self { ports, placed: Vec::new() }
    }

    fn add_rail(&mut self, port: &Port, gpus: Vec<usize>) {
        self.placed.push(Placement { port: port.name(), role: Role::Rail, gpus, reason: None });
    }

    fn place(&mut self, port: &Port, role: Role, reason: &str) {
        let reason = Some(reason.to_owned());
        self.placed.push(Placement { port: port.name(), role, gpus: Vec::new(), reason });
    }

    fn leave_out(&mut self, ports: &[&Port], reason: &str) {
        for port in ports {
            let is_infiniband = port.link_layer == LinkLayer::InfiniBand;
            self.place(port, if is_infiniband { Role::Storage } else { Role::FrontEnd }, reason);
        }
    }

    /// A Blackwell board reaches its NVSwitches through two or four slow InfiniBand functions.
    fn set_management_aside(&mut self, ports: &mut Vec<&Port>, gpus: &[Gpu]) {
        if !gpus.iter().any(|gpu| gpu.is_blackwell_or_later() && !gpu.is_on_grace()) {
            return;
        }
        let mut slow = BTreeMap::<_, Vec<&Port>>::new();
        for &port in ports.iter() {
            let is_slow = port.rate_gbps.is_none_or(|rate| rate <= MANAGEMENT_GBPS);
            if port.link_layer == LinkLayer::InfiniBand && is_slow {
                // In a VM each function has a slot of its own.
                let functions = ports.iter().filter(|other| other.card() == port.card()).count();
                slow.entry((port.device_id, port.card().filter(|_| functions > 1)))
                    .or_default()
                    .push(port);
            }
        }
        let groups = slow.into_values().filter(|group| [2, 4].contains(&group.len()));
        for port in groups.max_by_key(Vec::len).unwrap_or_default() {
            self.place(port, Role::NvswitchManagement, "it manages the NVSwitches");
            ports.retain(|other| *other != port);
        }
    }

    /// A position on two-port cards that is down on most cards, while another is not, has no cables.
    fn set_uncabled_aside(&mut self, ports: &mut Vec<&Port>) {
        let mut cards = BTreeMap::<_, Vec<&Port>>::new();
        for &port in ports.iter().filter(|port| port.pci.is_some()) {
            cards.entry(port.card()).or_default().push(port);
        }
        cards.retain(|_, card| card.len() == 2);
        let on_side = |side: usize| cards.values().map(move |card| card[side]);
        let down = |side| Vec::from_iter(on_side(side).filter(|port| port.state == State::Down));
        let uncabled = match [0, 1].map(|side| 2 * down(side).len() > cards.len()) {
            [true, false] => down(0),
            [false, true] => down(1),
            _ => return,
        };
        for port in uncabled {
            self.place(
                port,
                Role::Unused,
                "it is down, and only its adapter's other port is cabled",
            );
            ports.retain(|other| *other != port);
        }
    }

    fn finish(mut self, source: Option<Source>) -> Layout {
        let is_placed = |port: &&Port| self.placed.iter().any(|it| it.port == port.name());
        let rest: Vec<_> = self.ports.iter().filter(|port| !is_placed(port)).collect();
        self.leave_out(&rest, "it is another kind of adapter than the rails");
        self.placed.sort_by_key(|it| (it.role != Role::Rail, it.gpus.first().copied()));
        Layout { source, ports: self.placed }
    }
}
