//! A port's LID or GID, and its MTU.

use fabprov_host::facts::health::{Gid, Link};
use fabprov_host::facts::ports::LinkLayer;
use fabprov_model::bench::{Failure, FailureKind};

use crate::health::Host;
use crate::{Code, Finding, Subject};

const UNICAST_LIDS: std::ops::Range<u32> = 1..0xc000;
const FULL_MTU: u32 = 4096;

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    for (port, link) in host.links() {
        let fault = match (port.link_layer, link.lid) {
            (LinkLayer::InfiniBand, Some(lid)) if !UNICAST_LIDS.contains(&lid) => {
                Some((Code::RDMA_NO_LID, format!("its LID is {lid:#x}")))
            }
            (LinkLayer::InfiniBand, None) => {
                Some((Code::HEALTH_UNKNOWN, "its LID: no file".into()))
            }
            (LinkLayer::Ethernet, _) => gid_fault(host, link).map(|why| (Code::RDMA_GID, why)),
            _ => None,
        };
        found.extend(fault.map(|(code, evidence)| host.at_port(port, code, evidence)));
    }
    for (port, mtu) in host.mtus.iter().flatten().flatten() {
        let subject = Subject::port(host.name, port);
        match mtu {
            Ok(FULL_MTU..) => {}
            Ok(mtu) => {
                let evidence = format!("its MTU is {mtu}, not {FULL_MTU}");
                found.push(Finding::new(Code::RDMA_MTU, subject, evidence));
            }
            Err(Failure { kind: FailureKind::Failed, error }) => found.push(
                Finding::new(Code::HEALTH_UNKNOWN, subject, format!("its MTU: {error}")).fix(
                    "check that ib_uverbs is loaded, and that `ibv_devinfo` works for the login",
                ),
            ),
            Err(failure) => found.push(Finding::of_failure(subject, "reading its MTU", failure)),
        }
    }
}

fn gid_fault(host: &Host, link: &Link) -> Option<String> {
    let is_routable = |gid: &Gid| gid.is_roce_v2 && !gid.address.is_unicast_link_local();
    let Some((good, _)) = link.gids.iter().find(|(_, gid)| is_routable(gid)) else {
        return Some("it has no RoCE v2 GID of a routable address".into());
    };
    // NCCL takes -1 to mean that it should choose.
    let slot: u16 = host.variable("NCCL_IB_GID_INDEX")?.parse().ok()?;
    let what = match link.gids.get(&slot) {
        Some(gid) if is_routable(gid) => return None,
        Some(gid) if gid.is_roce_v2 => "link-local",
        Some(_) => "RoCE v1",
        None => "empty",
    };
    Some(format!("NCCL_IB_GID_INDEX names slot {slot}, which is {what}; slot {good} would do"))
}
