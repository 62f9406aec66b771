//! Draining and returning Slurm's nodes.

use std::collections::BTreeMap;

use fabprov_model::error::{Error, Result};

use crate::schedulers::Shell;
use crate::schedulers::standing::{Boot, NodeState, Standing, TAG};

/// The time comes from where Slurm's times do, as the controller's clock may differ.
const SHOW: &str = r#"date +%s && SLURM_TIME_FORMAT=%s exec scontrol --all show node "$@""#;
const OUT_OF_SERVICE: [&str; 5] = ["DRAIN", "DOWN", "FAIL", "FUTURE", "INVALID_REG"];
const KNOWN: [&str; 7] = ["IDLE", "ALLOCATED", "MIXED", "COMPLETING", "DOWN", "FUTURE", "UNKNOWN"];

pub struct Scontrol(pub Shell);

fn unreadable(what: &str) -> Error {
    Error::new(format!("cannot read what scontrol says of {what}"))
        .hint("see `scontrol show node` by hand")
}

fn parse_node(record: &str, now: u64) -> Result<(String, NodeState)> {
    // The reason and the comment are free text, and come after the fields that are read here.
    let field = |name: &str| record.split_whitespace().find_map(|word| word.strip_prefix(name));
    let name = field("NodeName=").ok_or_else(|| unreadable("a node"))?;
    let state = field("State=").unwrap_or_default();
    let flags: Vec<_> = state.split(|c: char| !c.is_ascii_uppercase() && c != '_').collect();
    if !KNOWN.contains(&flags[0]) {
        return Err(unreadable(name));
    }
    let reason = record.lines().find_map(|line| line.trim_start().strip_prefix("Reason="));
    let reason = reason.map_or("no reason", |it| it.rsplit_once(" [").map_or(it, |(text, _)| text));
    let standing = match reason.strip_prefix(TAG) {
        _ if !flags.iter().any(|flag| OUT_OF_SERVICE.contains(flag)) => Standing::InService,
        Some(own) => Standing::OutByUs(own.into()),
        None => Standing::OutByOthers(reason.into()),
    };
    let is_silent = state.contains('*') || flags.contains(&"NOT_RESPONDING");
    let booted = field("BootTime=").and_then(|time| time.parse().ok()).filter(|_| !is_silent);
    let boot = booted.map(|booted| Boot::SecondsAgo(now.saturating_sub(booted)));
    Ok((name.into(), NodeState { standing, boot, version: String::new() }))
}

fn parse(printed: &str) -> Result<BTreeMap<String, NodeState>> {
    let (now, records) = printed.split_once('\n').unwrap_or_default();
    let now = now.parse().map_err(|_| unreadable("its nodes"))?;
    let records = records.split("\n\n").filter(|record| !record.trim().is_empty());
    records.map(|record| parse_node(record, now)).collect()
}

impl Scontrol {
    /// One node, or all.
    pub async fn read(&self, node: Option<&str>) -> Result<BTreeMap<String, NodeState>> {
        let argv = [&["sh", "-c", SHOW, "scontrol"], node.as_slice()].concat();
        let printed = self.0.read(&argv).await;
        parse(&printed.map_err(|error| error.context("scontrol").hint(self.0.if_missing))?)
    }

    /// As the login if that is Slurm's operator, and otherwise as root.
    async fn update(&self, node: &str, settings: &[&str]) -> Result<()> {
        let node = format!("nodename={node}");
        let argv = |program| [&[program, "update", node.as_str()], settings].concat();
        let is_refusal = |error: &Error| {
            ["Invalid user id", "permission denied"].iter().any(|it| error.to_string().contains(it))
        };
        let refusal = match self.0.read(&argv("scontrol")).await {
            Err(error) if is_refusal(&error) => error,
            other => return other.map(drop),
        };
        // sudo has a PATH of its own.
        let program = self.0.read(&["sh", "-c", "command -v scontrol"]).await?;
        let as_root = Shell { as_root: true, ..self.0.clone() };
        as_root.read(&argv(program.trim())).await.map(drop).map_err(|error| {
            Error::new(format!("{refusal}; and as root: {error}"))
                .hint("the login needs to be Slurm's operator, or to have sudo")
        })
    }

    pub async fn take_out(&self, node: &str, reason: &str) -> Result<()> {
        self.update(node, &["state=drain", &format!("reason={TAG}{reason}")]).await
    }

    /// `undrain` would not do: after a reboot the node is also DOWN.
    pub async fn give_back(&self, node: &str) -> Result<()> {
        self.update(node, &["state=resume"]).await
    }

    pub async fn jobs(&self, node: &str) -> Result<Vec<String>> {
        let on_node = format!("--nodelist={node}");
        // `PrivateData` may hide others' jobs from squeue, and a suspended job leaves its node idle.
        let state = self
            .0
            .read(&["sinfo", "--noheader", "--all", "--format=%C %T", "--nodes", node])
            .await?;
        let ids = self.0.read(&["squeue", "--noheader", "--all", "--format=%i", &on_node]).await?;
        let mut jobs: Vec<_> = ids.lines().map(|id| format!("Slurm job {id}")).collect();
        let is_in_use = |line: &str| !line.starts_with("0/") || line.contains("draining");
        if jobs.is_empty() && state.lines().any(is_in_use) {
            jobs.push("a Slurm job".into());
        }
        Ok(jobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(state: &str, reason: &str) -> Result<Standing> {
        let printed = format!(
            "100\nNodeName=n Arch=x\n   State={state} Weight=1\n   BootTime=40\n{reason}\n\n"
        );
        Ok(parse(&printed)?.remove("n").unwrap().standing)
    }

    #[test]
    fn only_a_node_that_is_out_with_our_tag_is_ours() {
        let (ours, theirs) =
            ("   Reason=fabprov: a [b] [root@9]", "   Reason=not fabprov: x [ann@9]");
        assert_eq!(standing("MIXED", "").unwrap(), Standing::InService);
        assert_eq!(standing("IDLE", ours).unwrap(), Standing::InService);
        assert_eq!(standing("DOWN*+DRAIN", ours).unwrap(), Standing::OutByUs("a [b]".into()));
        assert_eq!(
            standing("IDLE+FAIL", theirs).unwrap(),
            Standing::OutByOthers("not fabprov: x".into())
        );
        assert_eq!(standing("DOWN", "").unwrap(), Standing::OutByOthers("no reason".into()));
    }

    #[test]
    fn a_state_that_is_empty_or_new_is_an_error() {
        for state in ["", "SLEEPING+DRAIN"] {
            assert!(standing(state, "").is_err());
        }
        assert!(parse("").is_err());
    }
}
