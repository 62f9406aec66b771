//! The `rdma` suite: every rail at once, then retests until each fault has a place.

mod explain;
mod judge;
mod members;
mod readings;
mod round;
mod score;
mod settings;
mod stragglers;

pub use judge::Judge;
pub use members::{Member, members};
pub use readings::{PathReadings, Readings, WriteReading};
pub use settings::Settings;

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
        let members = members(&context.scene.nodes);
        let mut judge = Judge::new(&members, self);
        while let pairs @ [_, ..] = judge.next_round().as_slice() {
            readings.rounds.push(pairs.iter().map(|&ends| PathReadings::begun(ends)).collect());
            let number = readings.rounds.len();
            let paths = &mut readings.rounds[number - 1];
            round::measure(context, self, &members, paths, number).await;
            paths.iter().for_each(|path| judge.record(path));
        }
        readings.is_finished = true;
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
        let members = members(&scene.nodes);
        let mut judge = Judge::new(&members, self);
        for round in &readings.rounds {
            judge.next_round();
            round.iter().for_each(|path| judge.record(path));
        }
        judge.conclude(readings.is_finished, sheet);
    }

    fn floors(&self) -> Option<&Floors> {
        Some(&self.floors)
    }
}
