//! Judgements that more than one suite makes.

pub mod counters;
pub mod deepep;
pub mod sensors;
pub mod version;
pub mod xids;
