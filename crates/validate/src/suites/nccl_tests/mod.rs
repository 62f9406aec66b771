//! The `nccl-tests` suite: an installed `all_reduce_perf`, started by mpirun, Slurm or Kubernetes.
//!
//! A launcher only finds nodes and runs the test on some of them. Choosing among the nodes, judging,
//! and finding the slow one are the same for all three.

mod campaign;
mod job;
mod judge;
mod kubernetes;
mod launcher;
mod mpirun;
mod nodes;
mod output;
mod pairs;
mod readings;
mod render;
pub mod scheduler;
mod settings;
mod slurm;
mod test;
mod watch;

pub use readings::Readings;
pub use settings::{Settings, Setup};

use crate::results::Sheet;
use crate::suite::{Context, Scene, Testing};
use crate::values::Floors;

impl Testing for Settings {
    type Readings = Readings;

    fn expect(&self, scene: &Scene, sheet: &mut Sheet) {
        scene.nodes.iter().for_each(|node| sheet.expect(judge::ALL_REDUCE, &node.subject()));
    }

    async fn measure(&self, context: &Context<'_>, readings: &mut Readings) {
        mpirun::measure(context, Setup { suite: self, profiles: context.scene.profiles }, readings)
            .await;
    }

    fn judge(&self, scene: &Scene, readings: &Readings, sheet: &mut Sheet) {
        judge::all(Setup { suite: self, profiles: scene.profiles }, readings, sheet);
    }

    fn floors(&self) -> Option<&Floors> {
        Some(&self.floors)
    }
}
