//! Broken runs against a real kernel, initramfs and reboot.

use crate::lab::Lab;

#[test]
#[ignore = "each point costs a rebuild and a reboot under emulation; run it with `make test-slow`"]
fn a_run_that_is_broken_converges_with_one_reboot() {
    let Some(lab) = Lab::vms(2) else { return };
    lab.break_runs(5, 10_000);
}
