//! The `nccl` suite: collectives within each node, then across all nodes.

mod floor;
mod job;
mod judge;
mod plan;
mod readings;
mod settings;

use fabprov_model::bench::gpu::ReadStatus;
use futures_util::future::join_all;
use job::Job;
use plan::Plan;
pub use readings::Readings;
use readings::{JobReadings, NodeReadings, Stop};
pub use settings::Settings;

use crate::remote::worker::Worker;
use crate::results::Sheet;
use crate::suite::{Context, Scene, Testing};
use crate::values::Floors;

impl Testing for Settings {
    type Readings = Readings;

    fn expect(&self, scene: &Scene, sheet: &mut Sheet) {
        for check in plan::WITHIN.into_iter().chain(plan::BETWEEN) {
            scene.nodes.iter().for_each(|node| sheet.expect(check, &node.subject()));
        }
    }

    async fn measure(&self, context: &Context<'_>, readings: &mut Readings) {
        let nodes = &context.scene.nodes;
        readings.nodes.resize(nodes.len(), NodeReadings::default());
        let each = context.hosts().zip(&mut readings.nodes).enumerate();
        join_all(each.filter(|(_, ((node, _), _))| node.gpus() > 0).map(
            async |(host, ((node, target), read))| {
                if node.spans_nvlink() {
                    let pci = node.facts.gpus.iter().map(|gpu| gpu.pci.clone()).collect();
                    match Worker::once(target, ReadStatus { pci }, self.deadline.0).await {
                        Ok(status) => {
                            read.nvlink_domain = node.nvlink_domain(&status).map(str::to_owned)
                        }
                        Err(failure) => {
                            let stage = "reading its NVLink domain".into();
                            return read.job.stops.push(Stop {
                                rank: Some((host, 0)),
                                stage,
                                failure,
                            });
                        }
                    }
                }
                Job::run(context, self, &Plan::within(nodes, host), &mut read.job).await;
            },
        ))
        .await;

        for plan in Plan::between(nodes, &readings.nodes) {
            readings.between.push(JobReadings::default());
            let Some(read) = readings.between.last_mut() else { break };
            Job::run(context, self, &plan, read).await;
            if !read.is_finished {
                break;
            }
        }
    }

    fn judge(&self, scene: &Scene, readings: &Readings, sheet: &mut Sheet) {
        judge::all(&scene.nodes, self, readings, sheet);
    }

    fn floors(&self) -> Option<&Floors> {
        Some(&self.floors)
    }
}
