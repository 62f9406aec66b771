//! Describes each host beside the majority of those with the same GPU, never beside the fullest.

use std::collections::BTreeMap;

use fabprov_host::facts::ports::{Port, State};
use fabprov_model::stat::mode;

use super::node::{Machine, Node, Rail, Wanted};
use super::parts::{self, Majority};
use super::wiring::{Wiring, identity};
use crate::results::{Assessment, Subject};

/// In the order of `machines`.
pub fn describe<'a>(machines: &[Machine<'a>], wanted: Wanted) -> Vec<Node<'a>> {
    let model = |machine: &Machine| machine.facts.gpus.first().map(|gpu| gpu.device_id);
    // A host that has lost all its GPUs is taken for one of the commonest kind.
    let commonest = mode(machines.iter().filter_map(model));
    let mut kinds = BTreeMap::<_, Vec<usize>>::new();
    for (index, machine) in machines.iter().enumerate() {
        kinds.entry(model(machine).or(commonest)).or_default().push(index);
    }
    let mut nodes = BTreeMap::new();
    for members in kinds.into_values() {
        let alike: Vec<_> = members.iter().map(|&index| machines[index]).collect();
        nodes.extend(members.into_iter().zip(describe_kind(&alike, wanted)));
    }
    nodes.into_values().collect()
}

fn describe_kind<'a>(machines: &[Machine<'a>], wanted: Wanted) -> Vec<Node<'a>> {
    let own: Vec<_> = machines.iter().map(|it| Wiring::of(it.facts, wanted.ports)).collect();
    let build = |index: usize| {
        let (facts, rails) = (machines[index].facts, &own[index].rails);
        let gpus: Vec<_> = facts.gpus.iter().map(|gpu| &gpu.pci).collect();
        let ports: Vec<_> = facts.ports.iter().map(identity).collect();
        let rails: Vec<_> = rails.iter().map(|(port, _)| identity(port)).collect();
        // Of builds that are equally common, the one with more parts is whole.
        (gpus.len() + ports.len(), rails.len(), gpus, ports, rails)
    };
    let usual = mode((0..machines.len()).map(build));
    let Some(model) = (0..machines.len()).find(|&index| Some(build(index)) == usual) else {
        return Vec::new();
    };
    let (whole, whole_wiring) = (machines[model].facts, &own[model]);
    let is_same_build = |machine: &Machine| {
        let has_port = |port| whole.ports.iter().any(|it| identity(it) == identity(port));
        machine.facts.ports.iter().all(has_port)
            && machine.facts.gpus.iter().all(|gpu| whole.gpus.iter().any(|it| it.pci == gpu.pci))
    };
    let wirings = machines.iter().zip(&own).map(|(machine, wiring)| {
        // A host that knows its own map is not overruled by a guess.
        let knows_better = wiring.is_named || whole_wiring.is_guessed && !wiring.is_guessed;
        if is_same_build(machine) && !knows_better && !whole_wiring.is_named {
            whole_wiring.copied_to(whole, machine.facts)
        } else {
            wiring.clone()
        }
    });
    let wirings: Vec<_> = wirings.collect();

    let ports = wirings.iter().flat_map(|wiring| &wiring.rails).map(|(port, _)| port);
    let rates = ports.filter(|port| port.state == State::Active).filter_map(|port| port.rate_gbps);
    // The bits of positive floats are in the order of their values.
    let usual_rate = mode(rates.map(f64::to_bits)).map(f64::from_bits);
    let usual_gpus = mode(machines.iter().map(|it| it.facts.gpus.len()).filter(|count| *count > 0));
    let usual_rails = mode(wirings.iter().map(|it| it.rails.len()).filter(|count| *count > 0));

    let describe = |(machine, wiring): (&Machine<'a>, Wiring<'a>)| {
        let majority = Majority {
            hosts: machines.len(),
            gpus: usual_gpus.unwrap_or(0),
            rails: usual_rails.unwrap_or(0),
            whole: is_same_build(machine).then_some((whole, whole_wiring)),
        };
        let expected_gpus = parts::expected_gpus(machine, &majority).0;
        let line_rate = wanted.line_rate.or_else(|| {
            let of_profile = profile_rate(machine, &wiring, expected_gpus, majority.rails);
            of_profile.into_iter().chain(usual_rate).reduce(f64::max)
        });
        let rails = wiring.rails.iter().zip(rail_indices(&wiring, whole_wiring));
        let rails = rails.map(|((port, gpus), index)| {
            let subject = Subject::port(machine.name, &port.name());
            Rail { port, subject, index, gpus: gpus.clone(), line_rate }
        });
        Node {
            name: machine.name,
            facts: machine.facts,
            profile: machine.profile,
            rails: rails.collect(),
            is_guessed: wiring.is_guessed,
            has_chosen_ports: !wanted.ports.is_empty(),
            expected_gpus,
            gpu_count: Assessment::of(|found| parts::count_gpus(machine, &majority, found)),
            rail_count: Assessment::of(|found| {
                parts::count_rails(machine, &wiring, &majority, wanted, found)
            }),
            left_out: wiring.left_out,
        }
    };
    machines.iter().zip(wirings).map(describe).collect()
}

/// A profile gives a rate for each GPU, which its ports share. An adapter that serves many GPUs is
/// no part of such a design, and EFA has rates of its own.
fn profile_rate(
    machine: &Machine,
    wiring: &Wiring,
    gpus: usize,
    usual_rails: usize,
) -> Option<f64> {
    let profile = machine.profile?;
    let rails = profile.ports.unwrap_or(usual_rails.max(wiring.rails.len()));
    let is_by_design = 2 * rails >= gpus && !wiring.rails.iter().any(|(port, _)| port.is_efa());
    let ports_per_gpu = rails.div_ceil(gpus.max(1)).max(1);
    profile
        .port_gbps
        .or(profile.gpu_gbps.filter(|_| is_by_design).map(|it| it / ports_per_gpu as f64))
}

/// By address, else by name, so that a missing adapter does not shift the rest.
fn rail_indices(wiring: &Wiring, whole: &Wiring) -> Vec<usize> {
    let by = |is_same: fn(&Port, &Port) -> bool| -> Option<Vec<usize>> {
        let index = |own: &Port| whole.rails.iter().position(|(port, _)| is_same(own, port));
        wiring.rails.iter().map(|(port, _)| index(port)).collect()
    };
    let found = by(|a, b| identity(a) == identity(b)).or_else(|| by(|a, b| a.name() == b.name()));
    found.unwrap_or_else(|| (0..wiring.rails.len()).collect())
}
