//! The suites, and the ledger from which their verdict comes.

#[macro_use]
mod results;

pub mod fabric;
pub mod locate;
pub mod logs;
mod ready;
mod registry;
mod remote;
mod run;
mod speed;
mod stages;
mod suite;
mod suites;
mod symptoms;
pub mod topology;
mod values;
pub mod waivers;

pub use fabprov_fleet::target::Target;
pub use fabprov_model::metric;
pub use registry::{HostFacts, Readings, Settings, SuiteReadings, SuiteSettings, topics};
pub use results::{
    CheckResult, Code, Conditions, Coverage, Curve, Detail, Finding, Ledger, Log, Measurement,
    Sensors, Severity, Sheet, Span, Subject, Suite, Validation, Verdict, Waiver, figure, scaled,
    size,
};
pub use run::{judge, measure, survey};
pub use stages::Taken;
pub use suites::{deepep, gpu, health, nccl, nccl_tests, rdma};
pub use values::{Floors, Time, Tolerance};
