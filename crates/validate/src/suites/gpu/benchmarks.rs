//! The benchmarks that each GPU runs by itself, in their order. A new one is a row here.

use fabprov_fleet::profiles::Floor;
use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{Gemm, Hbm, HostCopies, PatternTest, Rates, Timings};
use fabprov_model::metric::Metric;
use futures_util::future::LocalBoxFuture;

use crate::remote::worker::Worker;
use crate::results::{Code, figure};

/// Healthy GPUs copy at 79% of their pin rate or more, and PCIe carries 76% of its line rate.
const SHARE_OF_RATE: f64 = 0.7;

pub struct Benchmark {
    pub name: &'static str,
    pub run: for<'a> fn(&'a Worker<'a>) -> LocalBoxFuture<'a, Outcome<Timings>>,
    /// GPUs would contend for PCIe switches and host memory, so they take turns.
    pub in_turn: bool,
    pub figures: &'static [Figure],
}

pub struct Figure {
    pub metric: Metric,
    pub if_slow: Code,
    /// What sets its floor where no profile does.
    wire: Option<Wire>,
}

#[derive(Clone, Copy)]
enum Wire {
    MemoryPins,
    Pcie,
}

const fn of_memory(metric: Metric) -> Figure {
    Figure { metric, if_slow: Code::GPU_MEMORY_SLOW, wire: Some(Wire::MemoryPins) }
}

const fn of_pcie(metric: Metric) -> Figure {
    Figure { metric, if_slow: Code::GPU_HOST_COPY_SLOW, wire: Some(Wire::Pcie) }
}

pub const HOST_COPIES: Benchmark = Benchmark {
    name: "host copies",
    run: |worker| Box::pin(worker.run(HostCopies)),
    in_turn: true,
    figures: &[of_pcie(Metric::HostToDevice), of_pcie(Metric::DeviceToHost)],
};

pub const ALL: &[Benchmark] = &[
    Benchmark {
        name: "HBM bandwidth",
        run: |worker| Box::pin(worker.run(Hbm)),
        in_turn: false,
        figures: &[
            of_memory(Metric::HbmRead),
            of_memory(Metric::HbmWrite),
            of_memory(Metric::HbmCopy),
        ],
    },
    Benchmark {
        name: "pattern test",
        run: |worker| Box::pin(worker.run(PatternTest)),
        in_turn: false,
        figures: &[of_memory(Metric::PatternTest)],
    },
    HOST_COPIES,
    Benchmark {
        name: "GEMM",
        run: |worker| Box::pin(worker.run(Gemm)),
        in_turn: false,
        figures: &[Figure { metric: Metric::Gemm, if_slow: Code::GPU_GEMM_SLOW, wire: None }],
    },
];

pub fn figures() -> impl Iterator<Item = &'static Figure> {
    ALL.iter().flat_map(|benchmark| benchmark.figures)
}

pub fn figure_of(metric: Metric) -> Option<&'static Figure> {
    figures().find(|figure| figure.metric == metric)
}

impl Figure {
    pub fn floor_from(&self, rates: &Rates) -> Option<Floor> {
        let (rate, name) = match self.wire? {
            Wire::MemoryPins => (rates.memory_pins, "pin rate"),
            Wire::Pcie => (rates.pcie?, "PCIe rate"),
        };
        let source = format!("{:.0}% of its {name} of {}", SHARE_OF_RATE * 100.0, figure(rate));
        (rate > 0.0).then_some(Floor { value: rate * SHARE_OF_RATE, source })
    }
}
