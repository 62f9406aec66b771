//! What happens around every suite's own measuring and judging.

use std::collections::BTreeSet;

use fabprov_fleet::interrupt;
use serde::{Deserialize, Serialize};

use crate::results::{Code, Finding, Ledger, Sheet, Subject, Suite};
use crate::suite::{Context, Scene, Testing};
use crate::values::Floors;

/// One suite's readings.
#[derive(Serialize, Deserialize)]
pub struct Taken<R> {
    /// Why each of the hosts that were not tested was left alone.
    pub left_out: Vec<Finding>,
    pub was_interrupted: bool,
    pub readings: R,
}

pub async fn measure<S: Testing>(
    suite: &S,
    context: &Context<'_>,
    left_out: Vec<Finding>,
) -> Taken<S::Readings> {
    let mut readings = S::Readings::default();
    // An agent ends its workers and jobs when its connection does.
    let ended = interrupt::unless_requested(suite.measure(context, &mut readings)).await;
    Taken { left_out, was_interrupted: ended.is_none(), readings }
}

/// `context` has the hosts that the suite has measured.
pub async fn soak<S: Testing>(
    suite: &S,
    context: &Context<'_>,
    taken: Option<&mut Taken<S::Readings>>,
) {
    if let Some(taken) = taken.filter(|_| context.burn.is_some()) {
        let ended = interrupt::unless_requested(suite.soak(context, &mut taken.readings)).await;
        taken.was_interrupted |= ended.is_none();
    }
}

pub struct Stage<'a> {
    pub suite: Suite,
    pub everyone: &'a Scene<'a>,
    pub ledger: &'a mut Ledger,
}

impl Stage<'_> {
    pub fn judge<S: Testing>(self, suite: &S, taken: &Taken<S::Readings>) {
        let absent: BTreeSet<_> = taken.left_out.iter().flat_map(|it| it.subject.hosts()).collect();
        let nodes = self.everyone.nodes.iter().copied().filter(|node| !absent.contains(node.name));
        let scene = Scene { nodes: nodes.collect(), ..*self.everyone };
        for finding in &taken.left_out {
            self.ledger.leave_out(&[self.suite], finding);
        }
        let sheet = self.ledger.sheet(self.suite.name());
        suite.expect(&scene, sheet);
        suite.judge(&scene, &taken.readings, sheet);
        if taken.was_interrupted {
            interrupted(self.suite, sheet);
        } else if let Some(floors) = suite.floors() {
            judge_floors(floors, sheet);
        }
    }
}

fn interrupted(suite: Suite, sheet: &mut Sheet) {
    let finding = Finding::new(Code::INTERRUPTED, Subject::Fleet, suite.name());
    sheet.unreached(|_| true).for_each(|check| check.blocked([finding.clone()]));
    sheet.add(finding);
}

/// A floor that no figure was held to has proved nothing.
pub fn judge_floors(floors: &Floors, sheet: &mut Sheet) {
    for metric in floors.metrics() {
        let was_applied = sheet.measurements.iter().any(|measurement| {
            let floor = measurement.floor.as_ref().filter(|_| !measurement.settings.loopback);
            measurement.metric == metric && floor.is_some_and(Floors::is_users)
        });
        let name = format!("floors.{}", metric.key());
        let evidence = format!("{name} is set, but the run did not measure {}", metric.label());
        let unused = Finding::new(Code::FLOOR_UNUSED, Subject::Fleet, evidence);
        sheet.check(&name, &Subject::Fleet).judged((!was_applied).then_some(unused));
    }
}
