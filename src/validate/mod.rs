//! Suites: they choose what to measure, and judge it.

pub mod metric;
