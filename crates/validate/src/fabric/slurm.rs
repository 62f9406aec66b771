//! A map as the `topology.conf` of Slurm's tree plugin.
//!
//! Slurm gives a node one switch, so the leaves that serve the same hosts are merged into one.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_fleet::config::host_list;

use super::{Graph, Map, cabling};

/// It is empty where no host has a known switch.
pub fn topology(map: &Map) -> String {
    let graph = Graph::of(map);
    let cables: Vec<_> = map.cables.iter().collect();
    let homes: BTreeMap<_, _> =
        cabling::misplaced(&cables).iter().map(|it| (it.cable.subject(), it.home)).collect();
    let mut hosts = BTreeMap::<_, BTreeSet<usize>>::new();
    for cable in cables {
        let leaf =
            graph.number_of(homes.get(&cable.subject()).copied().unwrap_or(&cable.switch_id));
        hosts.entry((cable.host.len(), &*cable.host)).or_default().extend(leaf);
    }
    let sets: BTreeSet<_> = hosts.values().collect();
    let mut units = Vec::<(&BTreeSet<usize>, Vec<&str>)>::new();
    for ((_, host), own) in &hosts {
        // A host with a port down still belongs with the hosts that have all theirs.
        let whole = sets
            .iter()
            .filter(|set| set.is_superset(own))
            .max_by_key(|set| set.len())
            .map_or(own, |it| it);
        match units.iter_mut().find(|(leaves, _)| *leaves == whole) {
            Some((_, hosts)) => hosts.push(host),
            None => units.push((whole, vec![host])),
        }
    }
    let (pods, fabrics) = (graph.islands(1), graph.islands(usize::MAX));
    let (mut text, mut tree) = (String::new(), BTreeMap::<_, BTreeMap<_, Vec<_>>>::new());
    for (number, (leaves, hosts)) in units.iter().enumerate() {
        text += &format!("SwitchName=leaf{number} Nodes={}\n", host_list(hosts));
        // Leaves whose uplinks were not seen are taken to be joined.
        let above = |islands: &[usize]| {
            leaves.iter().filter(|it| !graph.ports(**it).is_empty()).map(|it| islands[*it]).min()
        };
        tree.entry(above(&fabrics))
            .or_default()
            .entry(above(&pods))
            .or_default()
            .push(format!("leaf{number}"));
    }
    let mut spines = 0;
    for (fabric, pods) in tree.into_values().enumerate() {
        let (mut names, needs_core) = (Vec::new(), pods.len() > 1);
        for leaves in pods.into_values().filter(|leaves| needs_core || leaves.len() > 1) {
            text += &format!("SwitchName=spine{spines} Switches={}\n", host_list(&leaves));
            names.push(format!("spine{spines}"));
            spines += 1;
        }
        if needs_core {
            text += &format!("SwitchName=core{fabric} Switches={}\n", host_list(&names));
        }
    }
    text
}
