//! The suites' pairing and judging, on made-up readings and over a fake agent. No hardware is needed.

/// A change to one kind of answer of the fake agent.
macro_rules! when {
    ($answer:ident($it:pat) => $change:expr) => {
        |outcome| {
            if let Ok(AnyAnswer::$answer($it)) = outcome {
                $change;
            }
        }
    };
}

mod baseline;
mod docs;
mod fabric;
mod fake;
mod false_passes;
mod fat_tree;
mod fleets;
mod gpu;
mod hardware;
mod health;
mod kubernetes;
mod localisation;
mod logs;
mod machines;
mod report;
mod scheduler_settings;
mod settings;
mod simulated;
mod snapshots;
mod soak;
mod switches;
