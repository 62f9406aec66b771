//! `state = "latest"`: which installed packages the repositories have a newer version of.

use std::collections::BTreeMap;

use fabprov_model::error::{Error, Result};

use super::get::AptGet;
use crate::resources::Context;
use crate::system::dpkg::Package;

/// apt's candidate for each package where that is not the installed version.
pub fn newer_versions(
    packages: &[&Package],
    context: &Context,
) -> Result<BTreeMap<String, String>> {
    if packages.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut apt = AptGet::read_only(&context.runner)?;
    // An install has just refreshed the host's own lists.
    if !context.situation.just_applied {
        apt.refresh()?;
    }
    let names: Vec<_> = packages.iter().map(|package| package.name.to_string()).collect();
    // Without lists, every installed version looks like the newest.
    if apt.refresh_errors().contains("Failed to fetch") {
        let available = apt.available(&names)?;
        if let Some(name) = names.iter().find(|name| available.iter().all(|it| it.name != **name)) {
            return Err(Error::new(format!("cannot tell whether {name} is the latest"))
                .with_output(apt.refresh_errors())
                .hint("a repository does not answer: see `apt-get update` on the host"));
        }
    }
    let mut policy = apt.command("apt-cache");
    policy.args(["policy", "-oAPT::Cmd::Pattern-Only=true"]).args(&names);
    Ok(parse_policy(&context.runner.run(&mut policy)?))
}

fn parse_policy(policy: &str) -> BTreeMap<String, String> {
    let lines: Vec<_> = policy.lines().map(str::trim).collect();
    let newer = |record: &[&str]| {
        let installed = record[1].strip_prefix("Installed: ")?;
        let candidate = record[2].strip_prefix("Candidate: ")?;
        let is_newer = candidate != installed && candidate != "(none)";
        is_newer.then(|| (record[0].trim_end_matches(':').to_owned(), candidate.to_owned()))
    };
    lines.windows(3).filter_map(newer).collect()
}
