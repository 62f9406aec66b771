//! A port's LID or GID, and its MTU.

use fabprov_host::facts::health::{Gid, Link};
use fabprov_host::facts::ports::LinkLayer;
use fabprov_model::bench::{Failure, FailureKind};

use crate::results::{Code, Finding, Gap, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;
use crate::topology::Rail;

codes! {
    RDMA_NO_LID "rdma-no-lid" Failure
        "no subnet manager has configured the port"
        "start the subnet manager; in a cloud, attach the VM to a partition"
    RDMA_GID "rdma-gid" Failure
        "connections fail with `ibv_modify_qp: Invalid argument`, or cannot be routed"
        "give the port's interface an IP address, and leave NCCL_IB_GID_INDEX unset"
    RDMA_MTU "rdma-mtu" Warning
        "small packets keep the port under its line rate"
        "raise the MTU on hosts and switches; RoCE needs 4200 or more on the interface"
}

pub const CHECK: Check = Check { name: "addresses", judge: Judge::Rail(check) };

const UNICAST_LIDS: std::ops::Range<u32> = 1..0xc000;
const FULL_MTU: u32 = 4096;

fn check(host: &Host, rail: &Rail, found: &mut Vec<Finding>) -> Judged {
    let (port, link) = (rail.port, host.link(rail.port)?);
    let fault = match (port.link_layer, link.lid) {
        (LinkLayer::InfiniBand, Some(lid)) if !UNICAST_LIDS.contains(&lid) => {
            Some((Code::RDMA_NO_LID, format!("its LID is {lid:#x}")))
        }
        (LinkLayer::InfiniBand, None) => Some((Code::HEALTH_UNKNOWN, "its LID: no file".into())),
        (LinkLayer::Ethernet, _) => {
            gid_fault(link, host.variable("NCCL_IB_GID_INDEX")?).map(|why| (Code::RDMA_GID, why))
        }
        _ => None,
    };
    found.extend(fault.map(|(code, evidence)| host.at_port(port, code, evidence)));

    let mtus = host.read.mtus.as_ref().and_then(|mtus| mtus.as_ref().ok());
    match mtus.and_then(|mtus| mtus.get(&port.name())) {
        None => return Gap::not_run("its MTU could not be read"),
        Some(Ok(FULL_MTU..)) => {}
        Some(Ok(mtu)) => {
            found.push(host.at_port(
                port,
                Code::RDMA_MTU,
                format!("its MTU is {mtu}, not {FULL_MTU}"),
            ));
        }
        Some(Err(Failure { kind: FailureKind::Failed, error })) => found.push(
            host.at_port(port, Code::HEALTH_UNKNOWN, format!("its MTU: {error}"))
                .fix("check that ib_uverbs is loaded, and that `ibv_devinfo` works for the login"),
        ),
        Some(Err(failure)) => {
            found.push(Finding::of_failure(rail.subject.clone(), "reading its MTU", failure));
            return Gap::not_run("its MTU could not be read");
        }
    }
    Ok(())
}

fn gid_fault(link: &Link, chosen_slot: Option<&str>) -> Option<String> {
    let is_routable = |gid: &Gid| gid.is_roce_v2 && !gid.address.is_unicast_link_local();
    let Some((good, _)) = link.gids.iter().find(|(_, gid)| is_routable(gid)) else {
        return Some("it has no RoCE v2 GID of a routable address".into());
    };
    // NCCL takes -1 to mean that it should choose.
    let slot: u16 = chosen_slot?.parse().ok()?;
    let what = match link.gids.get(&slot) {
        Some(gid) if is_routable(gid) => return None,
        Some(gid) if gid.is_roce_v2 => "link-local",
        Some(_) => "RoCE v1",
        None => "empty",
    };
    Some(format!("NCCL_IB_GID_INDEX names slot {slot}, which is {what}; slot {good} would do"))
}
