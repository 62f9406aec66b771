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
    refuse_partial_lists(&apt, &names)?;
    let mut policy = apt.command("apt-cache");
    policy.args(["policy", "-oAPT::Cmd::Pattern-Only=true"]).args(&names);
    Ok(parse_policy(&context.runner.run(&mut policy)?))
}

/// The repository that could not be read may be the very one with the update.
pub fn refuse_partial_lists(apt: &AptGet, names: &[String]) -> Result<()> {
    if !apt.has_missed_a_source() {
        return Ok(());
    }
    Err(Error::new(format!("cannot tell whether {} is the latest", names.join(" or ")))
        .with_output(apt.refresh_errors())
        .hint("apt can't read one of its repositories: mend or remove that one"))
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
