//! Versions of drivers, kernels and libraries.

/// The leading numbers of a version, which compare as versions do.
pub fn version(text: &str) -> Vec<u64> {
    text.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect()
}
