//! Dropped links, killed controllers, Ctrl-C and rival runs.

use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Lab, Run};

/// `long` lasts until the test lets it end, and counts its runs.
const PLAYBOOK: &str = r#"
[tasks.long]
become = true
command = { run = "echo >>/root/runs; until [ -e /root/go ]; do sleep 0.05; done; echo finished", always = true }
[tasks.next]
file = { path = "~/next", content = "{{ tasks.long.stdout }}" }
"#;

const SECOND_AGENT_WAITS: &str = "test $(pgrep -fc '^/home/cloud/.cache/fabprov/agent') = 2";

fn start_long_step(lab: &Lab) -> Child {
    lab.playbook(PLAYBOOK);
    let child =
        lab.command(&["apply"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    lab.host(1).wait_until("test -e /root/runs");
    child
}

fn finish(lab: &Lab, controller: Child) -> Run {
    lab.host(1).sh("touch /root/go");
    controller.wait_with_output().unwrap().into()
}

fn interrupt(controller: &mut Child) {
    use std::io::BufRead;
    kill(Pid::from_raw(controller.id().cast_signed()), Signal::SIGINT).unwrap();
    let mut lines = std::io::BufReader::new(controller.stderr.as_mut().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap().contains("Press Ctrl-C again"));
}

#[test]
fn a_step_goes_on_behind_a_dropped_link_and_is_rejoined() {
    let Some(lab) = Lab::hosts(1) else { return };
    let controller = start_long_step(&lab);
    lab.host(1).drop_connections();
    lab.host(1).wait_until(SECOND_AGENT_WAITS);
    finish(&lab, controller).expect_code(0);
    assert_eq!(lab.host(1).sh("wc -l </root/runs; cat /home/cloud/next"), "1\nfinished");
}

#[test]
fn a_second_controller_is_told_who_holds_the_host() {
    let Some(lab) = Lab::hosts(1) else { return };
    let first = start_long_step(&lab);
    lab.apply(1).says(&["another run holds this host", &format!("pid {}", first.id())]);
    assert!(lab.fabprov(&["runs"]).stdout.contains("running"));
    lab.plan();
    finish(&lab, first).expect_code(0);
}

#[test]
fn the_first_ctrl_c_finishes_running_steps_and_starts_no_more() {
    let Some(lab) = Lab::hosts(1) else { return };
    let mut controller = start_long_step(&lab);
    interrupt(&mut controller);
    finish(&lab, controller)
        .expect_code(4)
        .says(&["next: not run: interrupted", "1 changed, 1 held"]);
    lab.host(1).user_sh("test ! -e next");
    lab.fabprov(&["runs"]).says(&["interrupted"]);
}

#[test]
fn the_second_ctrl_c_leaves_at_once_and_the_next_run_waits_for_the_step() {
    let Some(lab) = Lab::hosts(1) else { return };
    let mut controller = start_long_step(&lab);
    interrupt(&mut controller);
    interrupt(&mut controller);
    assert_eq!(controller.wait().unwrap().code(), Some(130));
    lab.fabprov(&["runs"]).says(&["interrupted"]);

    let next = lab.command(&["apply"]).stdout(Stdio::piped()).spawn().unwrap();
    lab.host(1).wait_until(SECOND_AGENT_WAITS);
    assert_eq!(lab.host(1).sh("wc -l </root/runs"), "1\n");
    finish(&lab, next).expect_code(0);
}

/// It waits out the keepalives, and so uses time but no CPU.
#[test]
fn a_link_that_goes_silent_is_given_up_and_made_again() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(&PLAYBOOK.replace("until [ -e /root/go ]; do sleep 0.05; done", "sleep 3"));
    lab.plan();
    lab.use_relay();
    lab.set_fault(lab.host(1), "mute", 8, 2000);
    assert!(lab.apply(0).stderr.contains("reconnected"));
    assert_eq!(lab.host(1).sh("wc -l </root/runs"), "1\n");
}

#[test]
fn a_run_that_is_broken_at_any_point_converges_with_one_reboot() {
    let Some(lab) = Lab::hosts(4) else { return };
    lab.break_runs(100, 600);
}

const REBOOT: &str = "[tasks.reboot]\non_change = 'long'\nreboot = {}";

#[test]
fn ctrl_c_stops_the_run_when_it_has_also_ended_the_reader_of_stderr() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(&format!("{PLAYBOOK}{REBOOT}"));
    let mut controller =
        lab.command(&["apply"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    lab.host(1).wait_until("test -e /root/runs");
    drop((controller.stdout.take(), controller.stderr.take()));
    kill(Pid::from_raw(controller.id().cast_signed()), Signal::SIGINT).unwrap();
    finish(&lab, controller).expect_code(4);
    assert_eq!(lab.host(1).boots(), 1);
}

#[test]
fn ctrl_c_during_a_login_is_no_failure_and_ends_the_proxy() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(PLAYBOOK);
    // A proxy that never answers, and ignores the end of its input.
    lab.write("config", "ProxyCommand sh -c 'sleep 600 & echo $! >proxy; wait'\n");
    lab.edit_inventory("[ssh]", "[ssh]\nconfig = 'config'\nconnect_timeout = '10m'");
    let controller = lab.command(&["apply"]).stdout(Stdio::piped()).spawn().unwrap();
    lab.sh("until [ -s proxy ]; do sleep 0.02; done");
    kill(Pid::from_raw(controller.id().cast_signed()), Signal::SIGINT).unwrap();
    Run::from(controller.wait_with_output().unwrap()).expect_code(4).says(&["1 host interrupted"]);
    lab.sh(
        "timeout 60 sh -c 'while grep -qs sleep /proc/$(cat proxy)/cmdline; do sleep 0.02; done'",
    );
}

#[test]
fn a_step_that_takes_its_host_down_runs_once() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook("[tasks.a]\nbecome = true\nretries = 3\ncommand = { run = 'reboot; sleep 600', always = true }");
    lab.apply(1).says(&["the host rebooted during this task"]);
    assert_eq!(lab.host(1).boots(), 2);
}

#[test]
fn a_step_whose_agent_is_killed_is_waited_for_and_not_run_again() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.playbook(&PLAYBOOK.replace("become = true", "become = true\nretries = 3"));
    let controller = lab.command(&["apply"]).stdout(Stdio::piped()).spawn().unwrap();
    host.wait_until("test -e /root/runs");
    host.sh("kill -KILL $(pgrep -f '^/var/lib/fabprov/agents/')");
    host.wait_until("pgrep -f '^/var/lib/fabprov/agents/'");
    finish(&lab, controller).expect_code(1).says(&["the agent died during this task"]);
    assert_eq!(host.sh("wc -l </root/runs"), "1\n");
}

#[test]
fn root_s_step_outlives_the_login_s_agent_and_is_rejoined() {
    let Some(lab) = Lab::hosts(1) else { return };
    let controller = start_long_step(&lab);
    lab.host(1).sh("kill -KILL $(pgrep -f '^/home/cloud/.cache/fabprov/agent')");
    lab.host(1).wait_until("test $(pgrep -fc '^/var/lib/fabprov/agents/') = 2");
    finish(&lab, controller).expect_code(0);
    assert_eq!(lab.host(1).sh("wc -l </root/runs; cat /home/cloud/next"), "1\nfinished");
}

/// It waits for an answer that never comes, and so uses time but no CPU.
#[test]
fn a_frozen_agent_is_given_up_once_and_named_to_the_next_run() {
    let Some(lab) = Lab::hosts(1) else { return };
    let freeze = "echo >>runs; echo $PPID >agent; kill -STOP $PPID";
    lab.playbook(&format!(
        "[tasks.a]\ntimeout = '5s'\nretries = 3\ncommand = {{ run = '{freeze}', always = true }}"
    ));
    lab.apply(1).says(&["the host has stopped answering"]);
    let agent = lab.host(1).read("/home/cloud/agent");
    lab.fabprov(&["apply"])
        .expect_code(1)
        .says(&[&format!("kill -CONT {}", agent.trim()), "1 host refused"]);
    assert_eq!(lab.host(1).user_sh("wc -l <runs"), "1\n");
}

#[test]
fn one_lock_covers_runs_with_and_without_root() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook("[tasks.build]\ncommand = { run = 'touch began; until [ -e go ]; do sleep 0.05; done', always = true }");
    let mut first = lab.command(&["apply"]).stdout(Stdio::null()).spawn().unwrap();
    lab.host(1).wait_until("test -e /home/cloud/began");
    lab.playbook("[tasks.a]\nbecome = true\nfile.path = '/etc/a'");
    lab.apply(1).says(&["another run holds this host"]);
    // Nor does it matter who logs in.
    lab.host(1).sh("cat /home/cloud/.ssh/authorized_keys >>/root/.ssh/authorized_keys");
    lab.edit_inventory("user = \"cloud\"", "user = 'root'");
    lab.apply(1).says(&["another run holds this host"]);
    lab.host(1).sh("test ! -e /etc/a; touch /home/cloud/go");
    assert!(first.wait().unwrap().success());
}

/// It waits for a step that never ends, and so uses time but no CPU.
#[test]
fn a_step_that_hangs_is_not_retried_and_keeps_its_locks_and_the_reboot_back() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook("[tasks.a]\nfile.path = '~/a'");
    lab.apply(0);
    // A STAND-IN for a dead mount: opening this pipe never returns.
    lab.host(1)
        .user_sh("for turn in .local/state/fabprov/turns/*; do rm $turn; mkfifo $turn; done");
    lab.playbook(
        "[tasks.a]\ntimeout = '1s'\nretries = 3\nfile = { path = '~/a', content = 'new' }\n\
         [tasks.slow]\ncommand = { run = 'sleep 5', always = true }\n\
         [tasks.same]\nafter = 'slow'\nline = { path = '~/a', line = 'more' }\n\
         [tasks.reboot]\non_change = 'slow'\nreboot = {}",
    );
    let run =
        lab.apply(1).says(&["it hangs past its timeout", "it works on the same things as `a`"]);
    assert!(!run.stderr.contains("retry"), "{run}");
    assert_eq!(run.task(1, "reboot")["reason"], "`a` may still be running");
    assert_eq!(lab.host(1).boots(), 1);
}

#[test]
fn a_reboot_from_outside_during_a_step_fails_it_and_is_named() {
    let Some(lab) = Lab::hosts(1) else { return };
    let controller = start_long_step(&lab);
    lab.host(1).reboot();
    finish(&lab, controller).expect_code(1).says(&["the host rebooted during this task"]);
    assert_eq!(lab.host(1).sh("wc -l </root/runs"), "1\n");
}
