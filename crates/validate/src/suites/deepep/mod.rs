//! The `deepep` suite: DeepEP's own tests, on each host and then between hosts.

mod diagnose;
mod install;
mod invocation;
mod judge;
mod launch;
mod measure;
mod mpirun;
mod plan;
mod readings;
mod run;
mod settings;
mod test;

pub use readings::Readings;
pub use settings::Settings;
use test::Test;

use crate::results::Sheet;
use crate::suite::{Context, Scene, Testing};
use crate::values::Floors;

impl Testing for Settings {
    type Readings = Readings;

    fn expect(&self, scene: &Scene, sheet: &mut Sheet) {
        for test in Test::ALL {
            let is_chosen = self.tests.contains(&test.choice(Default::default()));
            let has_it = |gpus| if test == Test::OneGpu { gpus == 1 } else { is_chosen };
            for node in scene.nodes.iter().filter(|node| has_it(node.gpus())) {
                sheet.expect(test.name(), &node.subject());
            }
        }
    }

    async fn measure(&self, context: &Context<'_>, readings: &mut Readings) {
        measure::all(context, self, readings).await;
    }

    fn judge(&self, scene: &Scene, readings: &Readings, sheet: &mut Sheet) {
        judge::all(scene, self, readings, sheet);
    }

    fn floors(&self) -> Option<&Floors> {
        Some(&self.floors)
    }
}
