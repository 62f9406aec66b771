//! Which hosts were, or would be, taken out of service.

use console::style;

use super::text::{self, by_hosts, host_list, printable};
use crate::runs::{HostReport, Service};

pub fn lines(hosts: &[HostReport]) -> String {
    let all = hosts.iter().filter_map(|host| Some((host.name.as_str(), host.service.as_ref()?)));
    let mut text = String::new();
    for (names, services) in by_hosts(all) {
        for service in services {
            let (label, why) = match service {
                Service::WouldDrain => (style("Will drain:").yellow(), String::new()),
                Service::WouldReturn => {
                    (style("Will validate and return:").yellow(), String::new())
                }
                Service::Returned => (style("Returned to service:").green(), String::new()),
                Service::KeptOut { reason } => {
                    (style("Out of service:").red(), format!(": {reason}"))
                }
                Service::OutByOthers { reason } => {
                    (style("Taken out by someone else, and left so:").cyan(), format!(": {reason}"))
                }
                Service::NoRoom => (
                    style("Failed, and still in service:").red(),
                    ": `most` nodes are out already".into(),
                ),
                Service::Stuck { error } => (
                    style("Cannot drain or return:").red(),
                    format!(": {}", text::error(error).trim_end()),
                ),
            };
            text += &format!("{} {}{}\n", label.bold(), host_list(&names), printable(&why));
        }
    }
    text
}
