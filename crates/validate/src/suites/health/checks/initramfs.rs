//! Whether the host would come back from a reboot.

use crate::results::{Code, Finding, Judged};
use crate::suites::health::check::{Check, Judge};
use crate::suites::health::host::Host;

codes! {
    INITRAMFS_BROKEN "initramfs-broken" Failure
        "its update was cut short or the disk was full: the host would not come back from a reboot"
        "before any reboot, run `update-initramfs -u && sync`"
}

pub const CHECK: Check = Check { name: "initramfs", judge: Judge::Host(check) };

fn check(host: &Host, found: &mut Vec<Finding>) -> Judged {
    match &host.machine()?.initramfs {
        Some(Ok(Some(why))) => found.push(host.finding(Code::INITRAMFS_BROKEN, why)),
        Some(Err(why)) => found.push(host.unknown("the initramfs", why)),
        Some(Ok(None)) | None => {}
    }
    Ok(())
}
