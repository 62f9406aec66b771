//! Runs the test on all the nodes. If it is slow, pairs then find the node.

use fabprov_fleet::interrupt;
use futures_util::{StreamExt, stream};

use super::job::Expected;
use super::launcher::{Launched, Launcher};
use super::pairs::Search;
use super::readings::{Jobs, Readings};
use super::watch::interrupted;
use crate::results::Subject;
use fabprov_fleet::schedulers::Nodes;

const JOBS_AT_ONCE: usize = 16;

pub async fn run(
    launcher: &impl Launcher,
    expected: Expected<'_>,
    nodes: &Nodes,
    readings: &mut Readings,
) {
    let launch = async |nodes: &Nodes, label: &str| {
        if interrupt::is_requested() {
            Launched::failed(interrupted())
        } else {
            launcher.launch(nodes, label).await
        }
    };
    let on_all = launch(nodes, "all nodes").await;
    let (whole, names) =
        (expected.judge(&on_all, nodes.count(), Subject::Fleet), on_all.nodes.clone());
    let profile = expected.profile.map(|profile| profile.name.clone());
    let jobs =
        Jobs { profile, gpus: expected.gpus, nodes: nodes.count(), on_all, on_pairs: Vec::new() };
    let jobs = readings.jobs.insert(jobs);

    let Some(mut search) = Search::after(&whole, &names, expected) else { return };
    while let round @ [_, ..] = search.next_round().as_slice() {
        let pairs = stream::iter(round).map(async |&(a, b)| {
            let pair = vec![names[a].clone(), names[b].clone()];
            ((a, b), launch(&Nodes::Named(pair.clone()), &pair.join(" and ")).await)
        });
        let mut ended = pairs.buffered(JOBS_AT_ONCE);
        while let Some((ends, job)) = ended.next().await {
            search.record(ends, &job);
            jobs.on_pairs.push((ends, job));
        }
    }
}
