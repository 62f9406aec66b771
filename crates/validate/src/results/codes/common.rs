//! The findings that any suite can raise.

codes! {
    HOST_LOST "host-lost" Failure
        "the host could not be reached, or its connection ended"
        "check that the host is up, and read its console and `journalctl -k`"
    BENCH_FAILED "bench-failed" Failure
        "the driver or a library returned an error"
        "look for an Xid or an adapter error in `dmesg`"
    BENCH_CRASHED "bench-crashed" Failure
        "a library crashed, or the kernel killed the process"
        "look for an Xid or the OOM killer in `dmesg`"
    BENCH_HUNG "bench-hung" Failure
        "a device or a peer stopped answering"
        "look for an Xid in `dmesg`; if the host is only slow, raise the suite's `deadline`"
    WRONG_DATA "wrong-data" Failure
        "faulty memory, arithmetic or link"
        "take the node out of service, and send this report to its provider"
    BUSY "busy" NotRun
        "someone is using it, so it was left alone"
        "wait for the work to end, or pass --force"
    MISSING_LIBRARY "missing-library" NotRun
        "a library that this check needs is absent or does not load"
        "install it"
    UNSUPPORTED "unsupported" NotRun
        "the hardware, as it is set up, cannot run this check"
        "leave the suite out for this host"
    NOTHING_TO_TEST "nothing-to-test" NotRun
        "every host failed before validation, or no suite was chosen"
        "fix the hosts, or name a suite with --suite"
    NO_FLOOR "no-floor" NotRun
        "no floor applies to this measurement, so only its data was judged"
        "set `floors` under the suite's settings or in a profile; or, if the measurement is right, run once with --accept"
    NO_PROFILE "no-profile" NotRun
        "the hosts can be compared only with each other, so a fault that they share would pass"
        "describe the machine in a file under profiles/ beside the inventory"
    FLOOR_UNUSED "floor-unused" NotRun
        "these hosts do not give that measurement, so the floor was never applied"
        "test the hosts that it is meant for, or remove the floor"
    NOT_CONVERGED "not-converged" NotRun
        "a task on it failed or was held back, so it was left out of the suites"
        "fix that and apply again; `validate` tests it as it is"
    INTERRUPTED "interrupted" NotRun
        "the run was stopped with Ctrl-C or a signal"
        "run it again"
    HEALTH_UNKNOWN "health-unknown" NotRun
        "it could not be read, so its state is unknown"
        "give the login passwordless sudo; in a container, run this on the host"
    BOOTSTRAP_BLOCKED "bootstrap-blocked" Failure
        "a firewall or a wrong address: jobs hang as they start"
        "allow TCP between the hosts on 8361 and the ephemeral ports, or set `fabric_address`"
}
