//! Folds a list of hosts, GPUs and ports, and leaves none out.

use std::borrow::Borrow;

use fabprov_validate::Subject;

use super::text::{by_hosts, host_list};

/// As in `node[1-3] mlx5_[1-8]; node4 GPU 2`.
pub fn fold(subjects: &[impl Borrow<Subject>]) -> String {
    let (mut parts, mut others) = (Vec::new(), Vec::new());
    for subject in subjects {
        match subject.borrow() {
            Subject::Host { host } => parts.push((host.as_str(), String::new())),
            Subject::Gpu { host, gpu } => parts.push((host, format!("GPU {gpu}"))),
            Subject::Port { host, port } => parts.push((host, port.clone())),
            other => others.push(other.to_string()),
        }
    }
    // In natural order, so that `node9` comes before `node10` and ranges fold.
    parts.sort_by(|a, b| (a.0.len(), a.0, a.1.len(), &a.1).cmp(&(b.0.len(), b.0, b.1.len(), &b.1)));
    parts.dedup();
    let mut folded = Vec::new();
    for (hosts, mut parts) in by_hosts(parts) {
        let hosts = host_list(&hosts);
        folded.extend(parts.extract_if(.., |part| part.is_empty()).map(|_| hosts.clone()));
        folded.extend((!parts.is_empty()).then(|| format!("{hosts} {}", host_list(&parts))));
    }
    [folded, others].concat().join("; ")
}
