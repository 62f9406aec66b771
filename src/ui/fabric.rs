//! The fabric's map as text.

use std::collections::BTreeMap;

use fabprov_model::bench::fabric::Unseen;
use fabprov_validate::Subject;
use fabprov_validate::fabric::{Cable, Graph, Map, Source};

use super::subjects;
use super::text::{count, printable};

/// Each leaf, with its hosts' ports and its uplinks.
pub fn switches(map: &Map, lists_each_port: bool) -> String {
    let graph = Graph::of(map);
    let mut leaves = BTreeMap::<_, Vec<&Cable>>::new();
    for cable in &map.cables {
        leaves
            .entry((cable.switch.len(), &cable.switch, &cable.switch_id))
            .or_default()
            .push(cable);
    }
    let mut text = String::new();
    for ((_, name, id), cables) in leaves {
        let uplinks = graph.number_of(id).filter(|leaf| !graph.ports(*leaf).is_empty());
        let uplinks = uplinks.map_or("uplinks not seen".into(), |leaf| {
            count(graph.neighbours[leaf].len(), "uplink")
        });
        text += &format!("{name}: {}, {uplinks}\n", count(cables.len(), "host port"));
        if lists_each_port {
            for cable in cables {
                text += &format!(
                    "  port {}: {}\n",
                    cable.switch_port.as_deref().unwrap_or("?"),
                    cable.subject()
                );
            }
        } else {
            text += &format!(
                "  {}\n",
                subjects::fold(&Vec::from_iter(cables.iter().map(|it| it.subject())))
            );
        }
    }
    printable(&text)
}

/// The ports whose switches were not seen, by the reason.
pub fn gaps(map: &Map) -> String {
    let mut reasons = BTreeMap::<&str, Vec<Subject>>::new();
    for port in &map.unplaced {
        let why =
            if let Unseen::Hidden(why) = &port.why { why } else { "the switch does not answer" };
        reasons.entry(why).or_default().push(Subject::port(&port.host, &port.port));
    }
    let lines = reasons
        .into_iter()
        .map(|(why, ports)| format!("Not seen from {}: {why}\n", subjects::fold(&ports)));
    printable(&lines.collect::<String>())
}

pub fn summary(map: &Map) -> String {
    let graph = Graph::of(map);
    let extent = match map.cables.first().map(|cable| cable.source) {
        _ if map.is_whole => "The map is whole",
        _ if map.is_saved => "The map is from a saved file",
        None => {
            return gaps(map)
                + "No switch is visible. Name a saved `ibnetdiscover` file or groups under [fabric].\n";
        }
        Some(Source::Group) => "The map is from groups or labels",
        Some(_) => "The map is partial",
    };
    let (ports, links) = (count(map.cables.len(), "host port"), count(graph.links.len(), "link"));
    let switches = if graph.names.len() == 1 {
        "1 switch".into()
    } else {
        format!("{} switches", graph.names.len())
    };
    format!("{}{extent}: {ports}, {switches}, {links} between switches.\n", gaps(map))
}
