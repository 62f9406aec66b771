//! `before`, `after` and `wait_for_idle`, for schedulers that fabprov does not know.

use crate::lab::{HEALTH_WITHOUT_GPUS, Lab};

#[test]
fn after_is_owed_until_the_host_has_passed_and_the_hook_has_succeeded() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.playbook_with(
        &format!(
            "validate = ['health']\n{HEALTH_WITHOUT_GPUS}
            [rollout]
            wait_for_idle = '1s'
            before = 'echo out {{{{ host.name }}}} >>log'
            after = 'test ! -e refuse && echo in >>log'"
        ),
        "tasks.step = { disruptive = true, file.path = '~/step' }",
    );
    let log = || lab.sh("xargs <log; rm log");

    host.sh("touch /dev/nvidia0; setsid sleep 1000 </dev/nvidia0 >/dev/null 2>&1 & echo $! >/job");
    lab.apply(4).says(&["the host is still busy (sleep"]);
    assert_eq!(log(), "out node1 in\n");

    lab.edit_inventory("'1s'", "'1h'");
    host.sh(
        "touch /etc/broken; (sleep 2; test ! -e ~cloud/step && kill $(cat /job)) >/dev/null 2>&1 &",
    );
    assert_eq!(lab.apply(1).host(1)["service"]["state"], "kept_out");
    assert_eq!(log(), "out node1\n");

    host.sh("rm /etc/broken");
    lab.fabprov(&["plan", "--check"]).expect_code(3).says(&["Will validate and return: node1"]);
    lab.sh("touch refuse");
    lab.apply(1).says(&["the hook `after` failed"]);
    lab.sh("rm refuse log");
    assert_eq!(lab.converge().host(1)["service"]["state"], "returned");
    lab.apply(0);
    assert_eq!(log(), "out node1 in\n");
}
