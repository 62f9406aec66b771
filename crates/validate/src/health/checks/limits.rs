//! The resource limits of the login that will run the jobs.

use crate::health::Host;
use crate::{Code, Finding, size};

/// Newer systems allow an eighth of the memory, which on a GPU node is as good as no limit.
const ENOUGH_MEMLOCK: u64 = 4 << 30;

pub fn check(host: &Host, found: &mut Vec<Finding>) {
    let Ok(login) = &host.login else { return };
    if host.has_adapters() && !login.may_lock_memory {
        match &login.memlock {
            Ok(Some(bytes)) if *bytes < ENOUGH_MEMLOCK => {
                let evidence = format!("a login may lock {}", size(*bytes as usize));
                found.push(host.finding(Code::MEMLOCK_LOW, evidence));
            }
            Err(why) => found.push(host.unknown("the memlock limit", why)),
            Ok(_) => {}
        }
    }
    match &login.stack_size {
        _ if host.facts.gpus.is_empty() => {}
        Ok(None) => found.push(host.finding(Code::STACK_UNLIMITED, "`ulimit -s` is unlimited")),
        Err(why) => found.push(host.unknown("the stack limit", why)),
        Ok(Some(_)) => {}
    }
}
