//! The resource limits of the login that will run the jobs.

use crate::results::{Code, Finding, Judged, size};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    MEMLOCK_LOW "memlock-low" Failure
        "RDMA pins memory, so `ibv_reg_mr` and `ibv_create_qp` will fail"
        "set soft and hard memlock to unlimited in /etc/security/limits.conf, and LimitMEMLOCK=infinity for slurmd; in a pod, add IPC_LOCK"
    STACK_UNLIMITED "stack-unlimited" Warning
        "threads then get small stacks, on which NCCL has crashed at start-up"
        "set the stack limit to 8192 in /etc/security/limits.conf"
}

pub const CHECK: Check = Check { name: "limits", judge: Judge::Host(check) };

/// Newer systems allow an eighth of the memory, which on a GPU node is as good as no limit.
const ENOUGH_MEMLOCK: u64 = 4 << 30;

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    let login = host.login()?;
    if host.node.has_adapters() && !login.may_lock_memory {
        match &login.memlock {
            Ok(Some(bytes)) if *bytes < ENOUGH_MEMLOCK => {
                let evidence = format!("a job may lock {}", size(*bytes as usize));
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
    Ok(())
}
