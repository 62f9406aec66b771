//! What a validation is made of: the ledger of checks, findings and measurements. No I/O.

#[macro_use]
mod code;
pub mod codes;
mod coverage;
mod curve;
mod finding;
mod ledger;
pub mod map;
mod measurement;
mod sheet;
mod span;
mod subject;
mod suite;
mod validation;
mod waiver;

pub use code::{Code, Definition, Severity};
pub use coverage::{CheckResult, Coverage, Verdict};
pub use curve::Curve;
pub use finding::Finding;
pub use ledger::Ledger;
pub use measurement::{Conditions, Detail, Measurement, figure, scaled, size};
pub use sheet::{Assessment, Gap, Judged, Sheet};
pub use span::Span;
pub use subject::Subject;
pub use suite::Suite;
pub use validation::{Log, Sensors, Validation};
pub use waiver::Waiver;
