//! The adapters and the interface that NCCL's settings select.

use std::collections::BTreeMap;

use fabprov_host::facts::ports::{Port, State};

use crate::results::{Code, Finding, Judged, figure};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    HCA_SELECTION "hca-selection" Failure
        "a job runs at the pace of its slowest adapter, or fails between unlike ones"
        "list the fabric's adapters exactly, as in NCCL_IB_HCA='=mlx5_1,mlx5_2'"
    BOOTSTRAP_INTERFACE "bootstrap-interface" Failure
        "NCCL finds no interface to start on"
        "name one that `ip -br link` lists, or leave NCCL_SOCKET_IFNAME unset"
}

pub const CHECK: Check = Check { name: "selection", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let (fabric, wrong) =
        (Vec::from_iter(host.node.ports()), |evidence| host.finding(Code::HCA_SELECTION, evidence));
    if let Some(kinds) = mixed(fabric.iter().copied(), |port| format!("{:?}", port.link_layer)) {
        let fix = "set `hcas` on the host, or `ports` under [suites.rdma]";
        found.push(wrong(format!("the fabric's ports are of two kinds: {kinds}")).fix(fix));
    }
    if host.node.has_adapters()
        && host.variable("NCCL_IB_DISABLE")?.is_some_and(|value| value != "0")
    {
        let finding = host.finding(Code::NCCL_SOCKETS, "NCCL_IB_DISABLE is set");
        found.push(finding.cause("NCCL will use TCP, not the adapters").fix("unset it"));
    } else if let Some(setting) = host.variable("NCCL_IB_HCA")? {
        let active = |port: &&Port| port.state == State::Active;
        let is_selected = |port: &&Port| selects(setting, &port.device, Some(port.port));
        let selected: Vec<_> = host.facts.ports.iter().filter(active).filter(is_selected).collect();
        let left_out = fabric.iter().copied().filter(active).filter(|port| !is_selected(port));
        let left_out = Vec::from_iter(left_out.map(Port::name)).join(" ");
        // A rail that is slow has its own finding, so only strangers are held to the rate.
        let has_strangers = selected.iter().any(|port| !fabric.contains(port));
        let kind = |port: &Port| {
            format!("{:?} at {} Gb/s", port.link_layer, figure(port.rate_gbps.unwrap_or(0.0)))
        };
        if let Some(kinds) = mixed(selected.into_iter(), kind).filter(|_| has_strangers) {
            found.push(wrong(format!("NCCL_IB_HCA={setting} mixes {kinds}")));
        } else if !left_out.is_empty() {
            found.push(
                wrong(format!("NCCL_IB_HCA={setting} leaves out {left_out}"))
                    .cause("a job then has fewer rails than the fabric, or falls back to TCP"),
            );
        }
    }
    let login = host.login()?;
    if let Some(setting) = host.variable("NCCL_SOCKET_IFNAME")?
        && !login.interfaces.iter().any(|name| selects(setting, name, None))
    {
        let names = login.interfaces.join(" ");
        let evidence = format!("NCCL_SOCKET_IFNAME={setting} matches none of {names}");
        found.push(host.finding(Code::BOOTSTRAP_INTERFACE, evidence));
    }
    Ok(())
}

/// NCCL's lists: `^` excludes, `=` asks for whole names where prefixes would do, `:N` is a port.
fn selects(setting: &str, name: &str, port: Option<u8>) -> bool {
    let (excludes, list) = setting.strip_prefix('^').map_or((false, setting), |rest| (true, rest));
    let (is_exact, list) = list.strip_prefix('=').map_or((false, list), |rest| (true, rest));
    let is_listed = list.split(',').filter(|item| !item.is_empty()).any(|item| {
        let mut parts = item.split(':');
        let (wanted, number) = (parts.next().unwrap_or(item), parts.next());
        let number = number.and_then(|number| number.parse::<u8>().ok());
        (name == wanted || !is_exact && name.starts_with(wanted))
            && number.zip(port).is_none_or(|(wanted, port)| wanted == port)
    });
    is_listed != excludes
}

/// The ports of each kind, if there is more than one.
fn mixed<'a>(
    ports: impl Iterator<Item = &'a Port>,
    kind: impl Fn(&Port) -> String,
) -> Option<String> {
    let mut kinds = BTreeMap::<String, Vec<String>>::new();
    for port in ports {
        kinds.entry(kind(port)).or_default().push(port.name());
    }
    let described = kinds.iter().map(|(kind, names)| format!("{} ({kind})", names.join(" ")));
    (kinds.len() > 1).then(|| Vec::from_iter(described).join(" and "))
}
