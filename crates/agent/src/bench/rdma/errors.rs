//! sideway's errors as ours.

use fabprov_model::bench::Outcome;
use fabprov_model::error::Context;

/// sideway keeps the system's reason at the end of a chain of sources.
pub(super) fn reason(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), reason)
}

pub(super) fn verbs<T>(result: Result<T, impl std::error::Error>, doing: &str) -> Outcome<T> {
    Ok(result.map_err(|cause| reason(&cause)).context(doing)?)
}
