//! The `gpu` suite: each GPU's memory, PCIe link and tensor cores, and the links between GPUs.

mod benchmarks;
mod judge;
mod measure;
mod peers;
mod readings;
mod settings;
mod soak;

use futures_util::future::join_all;
pub use readings::{GpuReadings, HostReadings};
pub use settings::Settings;

use crate::results::Sheet;
use crate::suite::{Context, Scene, Testing};
use crate::values::Floors;

impl Testing for Settings {
    type Readings = Vec<HostReadings>;

    fn expect(&self, scene: &Scene, sheet: &mut Sheet) {
        for node in &scene.nodes {
            sheet.expect("gpu-count", &node.subject());
            if self.burn.is_some() && node.gpus() > 0 {
                sheet.expect(soak::XIDS, &node.subject());
            }
            for gpu in (0..node.gpus()).map(|gpu| node.gpu(gpu)) {
                for figure in benchmarks::figures() {
                    sheet.expect(&figure.metric.key(), &gpu);
                }
                let burn = self.burn.iter().flat_map(|_| [judge::BURN, soak::CHECKSUM]);
                for check in [peers::COPIES, judge::SENSORS, judge::ECC].into_iter().chain(burn) {
                    sheet.expect(check, &gpu);
                }
            }
        }
    }

    async fn measure(&self, context: &Context<'_>, readings: &mut Self::Readings) {
        readings.resize(context.targets.len(), HostReadings::default());
        let hosts = context.hosts().zip(readings);
        join_all(
            hosts.map(|((node, target), read)| measure::host(context, self, node, target, read)),
        )
        .await;
    }

    async fn soak(&self, context: &Context<'_>, readings: &mut Self::Readings) {
        let hosts = context.hosts().zip(readings);
        join_all(
            hosts.map(|((node, target), read)| measure::burn(context, self, node, target, read)),
        )
        .await;
    }

    fn judge(&self, scene: &Scene, readings: &Self::Readings, sheet: &mut Sheet) {
        let hosts: Vec<_> = scene.nodes.iter().copied().zip(readings).collect();
        for node in &scene.nodes {
            sheet.check("gpu-count", &node.subject()).close(node.gpu_count.clone());
        }
        judge::speeds(&hosts, self, sheet);
        soak::judge(&hosts, sheet);
        peers::judge(&hosts, self, sheet);
        hosts.iter().for_each(|(node, read)| judge::conditions(node, read, sheet));
    }

    fn floors(&self) -> Option<&Floors> {
        Some(&self.floors)
    }
}
