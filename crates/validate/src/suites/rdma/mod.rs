//! The `rdma` suite: every rail at once, then retests until each fault has a place, then the spines.

mod crossing;
mod explain;
mod judge;
mod members;
mod readings;
mod round;
mod score;
mod settings;
mod soak;
mod stragglers;

use std::collections::BTreeSet;

use crossing::{Crossing, Tested};
pub use judge::Judge;
pub use members::{Member, members};
pub use readings::{PathReadings, Readings, WriteReading};
use round::Purpose;
pub use settings::Settings;
use soak::Soak;

use crate::fabric::{self, Survey};
use crate::results::{Assessment, Sheet, Subject};
use crate::suite::{Context, Scene, Testing};
use crate::values::Floors;

impl Testing for Settings {
    type Readings = Readings;

    fn expect(&self, scene: &Scene, sheet: &mut Sheet) {
        for node in &scene.nodes {
            sheet.expect("rail-count", &node.subject());
            for check in ["link"].into_iter().chain(members::WITH_TRAFFIC) {
                node.rails.iter().for_each(|rail| sheet.expect(check, &rail.subject));
            }
        }
        if self.all_pairs {
            sheet.expect(judge::ALL_PAIRS, &Subject::Fleet);
        }
    }

    async fn measure(&self, context: &Context<'_>, readings: &mut Readings) {
        readings.soak = context.burn.map(|_| Soak::default());
        let hosts: Vec<_> = context.hosts().collect();
        context.targets.iter().for_each(|target| context.progress(target, "asking the switches"));
        let before = &*readings.before.insert(Survey::take(&hosts, context.scene.fabric).await);
        let (map, mut members) = (before.map(), members(&context.scene.nodes));
        let crossing = Crossing::new(&map, &mut members, self);
        let mut judge = Judge::new(&members, self);
        while let pairs @ [_, ..] = judge.next_round().as_slice() {
            readings.rounds.push(pairs.iter().map(|&ends| PathReadings::begun(ends)).collect());
            let number = readings.rounds.len();
            let paths = &mut readings.rounds[number - 1];
            round::measure(context, self, &members, paths, number, Purpose::Ports).await;
            paths.iter().for_each(|path| judge.record(path));
        }
        readings.is_finished = true;
        let sound = BTreeSet::from_iter(judge.good_pairs().into_iter().flat_map(|(a, b)| [a, b]));
        for (index, pairs) in crossing.rounds(&Vec::from_iter(sound)).into_iter().enumerate() {
            readings.crossings.push(pairs.into_iter().map(PathReadings::begun).collect());
            let number = readings.rounds.len() + index + 1;
            round::measure(
                context,
                self,
                &members,
                &mut readings.crossings[index],
                number,
                Purpose::Spines,
            )
            .await;
        }
        readings.after =
            Some(before.again(&hosts, &crossing.route_queries(&readings.crossings)).await);
    }

    async fn soak(&self, context: &Context<'_>, readings: &mut Readings) {
        let Readings {
            rounds,
            crossings,
            before: Some(before),
            after: after @ Some(_),
            soak: Some(soak),
            ..
        } = readings
        else {
            return;
        };
        let (map, mut members) = (before.map(), members(&context.scene.nodes));
        let crossing = Crossing::new(&map, &mut members, self);
        let good = replay(&members, self, rounds).good_pairs();
        // Those that cross the spines come first, so that the uplinks are soaked too.
        let across =
            crossings.iter().take(1).flatten().filter(|path| path.gbps(0).min(path.gbps(1)) > 0.0);
        let passed: Vec<_> = across
            .chain(rounds.iter().flatten().filter(|path| good.contains(&path.ends)))
            .collect();
        soak::measure(context, self, &members, (&passed, context.burn.unwrap_or_default()), soak)
            .await;
        *after = Some(
            before
                .again(&Vec::from_iter(context.hosts()), &crossing.route_queries(crossings))
                .await,
        );
    }

    fn judge(&self, scene: &Scene, readings: &Readings, sheet: &mut Sheet) {
        for node in &scene.nodes {
            sheet.check("rail-count", &node.subject()).close(node.rail_count.clone());
            for rail in &node.rails {
                sheet
                    .check("link", &rail.subject)
                    .close(Assessment::of(|found| rail.judge_link(found)));
            }
            node.list_left_out(sheet, true);
            members::list_the_unfit(node, sheet);
        }
        let (before, mut members) =
            (readings.before.as_ref().map(Survey::map), members(&scene.nodes));
        let map = before.clone().unwrap_or_default();
        let crossing = Crossing::new(&map, &mut members, self);
        replay(&members, self, &readings.rounds).conclude(readings.is_finished, sheet);
        if let Some(soak) = &readings.soak {
            soak::judge(soak, &members, self, sheet);
            for member in &members {
                match soak.is_finished {
                    true => sheet
                        .check(soak::BURN, member.subject)
                        .or_not_run("no test with it met the floor"),
                    false => sheet.expect(soak::BURN, member.subject),
                }
            }
        }
        readings
            .before
            .iter()
            .chain(&readings.after)
            .for_each(|survey| survey.enter_failures(sheet));
        if readings.after.is_some() && !members.is_empty() {
            let (rounds, after) = (&readings.crossings[..], readings.after.as_ref());
            crossing.judge(
                &Tested { members: &members, settings: self, rounds, after },
                scene.fabric.oversubscription,
                sheet,
            );
        }
        let after = readings
            .after
            .as_ref()
            .map(Survey::map)
            .filter(|it| it.switches.len() >= map.switches.len());
        if let Some(latest) =
            after.or(before.clone()).filter(|it| !it.cables.is_empty() || !it.unplaced.is_empty())
        {
            fabric::judge(&latest, before.as_ref(), sheet);
            sheet.fabric = Some(latest);
        }
    }

    fn floors(&self) -> Option<&Floors> {
        Some(&self.floors)
    }
}

fn replay<'a>(
    members: &'a [Member<'a>],
    settings: &'a Settings,
    rounds: &[Vec<PathReadings>],
) -> Judge<'a> {
    let mut judge = Judge::new(members, settings);
    for round in rounds {
        judge.next_round();
        round.iter().for_each(|path| judge.record(path));
    }
    // As when it was measured, this sets the bars by the last round too.
    judge.next_round();
    judge
}
