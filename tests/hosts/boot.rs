//! Driver options, the initramfs, reboots and the rollout, with the stand-in driver.

use std::io::Write;
use std::process::Stdio;

use crate::lab::Lab;

const REBOOT_ON_CHANGE: &str = "[tasks.config]\nbecome = true\nfile.path = '/etc/config'\n\
    [tasks.reboot]\non_change = 'config'\ntimeout = '{{ patience | default(120) }}'\nreboot = {}";

fn gpu_hosts(count: usize) -> Option<Lab> {
    let lab = Lab::hosts(count)?;
    lab.on_each_host(|host| host.install_gpu_stand_ins());
    lab.inventory("playbooks = ['ibgda']");
    Some(lab)
}

fn boots(lab: &Lab) -> Vec<usize> {
    lab.all_hosts().iter().map(|host| host.boots()).collect()
}

#[test]
fn options_are_merged_and_made_live_with_one_reboot() {
    let Some(lab) = gpu_hosts(1) else { return };
    let host = lab.host(1);
    host.write("/etc/modprobe.d/nvidia.conf", "# mine\n");
    host.write("/etc/modprobe.d/a.conf", "options nvidia NVreg_RegistryDwords=\"RmOther=2\"\n");
    lab.fabprov(&["plan"])
        .expect_code(0)
        .says(&["Will reboot: node1", "EnableStreamMemOPs is \"0\", not \"1\""]);

    let held =
        lab.fabprov(&["apply", "--no-reboot"]).expect_code(4).says(&["Reboot still owed: node1"]);
    assert_eq!(host.boots(), 1, "{held}");
    assert_eq!(lab.plan().tasks(1, "would_change"), ["reboot"]);
    lab.fabprov(&["apply"])
        .expect_code(0)
        .says(&["nvidia EnableStreamMemOPs 0 → 1", "Rebooted: node1"]);
    assert!(
        host.read("/proc/driver/nvidia/params").contains("\"PeerMappingOverride=1;RmOther=2;\"")
    );
    assert!(host.read("/etc/modprobe.d/nvidia.conf").starts_with("# mine\n"));

    // The options are live, so putting a lost file back is no reason to reboot.
    host.sh("rm /etc/modprobe.d/nvidia.conf");
    assert_eq!(lab.converge().tasks(1, "changed"), ["ibgda_options"]);
    assert_eq!(host.boots(), 2);
}

#[test]
fn a_truncated_initramfs_is_undone_and_never_booted() {
    let Some(lab) = gpu_hosts(1) else { return };
    let host = lab.host(1);
    let image = || host.sh("sha256sum /boot/initrd.img-*");
    let before = image();
    // A STAND-IN for an updater that runs out of space and still exits with 0.
    host.write(
        "/usr/local/sbin/update-initramfs",
        "#!/bin/sh\ntruncate -s -1000 /boot/initrd.img-*\n",
    );
    host.sh("chmod +x /usr/local/sbin/update-initramfs");
    let run = lab.apply(1).says(&["cut short", "the old image is back in place"]);
    assert_eq!(run.task(1, "reboot")["status"], "blocked");
    assert_eq!(image(), before);

    host.sh("update-initramfs");
    lab.playbook(REBOOT_ON_CHANGE);
    lab.apply(1).says(&["refusing to reboot"]);
    assert_eq!(host.boots(), 1);
}

#[test]
fn a_reboot_that_did_not_help_fails_stops_the_rollout_and_is_not_repeated() {
    let Some(lab) = gpu_hosts(2) else { return };
    lab.playbook("[tasks.options]\nmodprobe = { module = 'nvidia', options.NVreg_EnableStreamMemOPs = 1 }\n[tasks.reboot]\nafter = 'options'\nreboot = {}");
    lab.apply(1).says(&["the initramfs is stale", "the rollout stopped"]);

    lab.apply(1).says(&["will not reboot again", "the rollout stopped"]);
    assert_eq!(boots(&lab).iter().sum::<usize>(), 3);
}

#[test]
fn a_canary_that_lost_its_driver_stops_later_runs_too() {
    let Some(lab) = gpu_hosts(2) else { return };
    // After its next boot, a host has no driver.
    lab.on_each_host(|host| drop(host.sh("chmod -x /usr/lib/lab/load-nvidia")));
    lab.playbook(
        "[tasks.driver]\nassert.that = 'facts.nvidia.driver'\n\
         [tasks.options]\nmodprobe = { module = 'nvidia', options.NVreg_EnableStreamMemOPs = 1 }\n\
         [tasks.reboot]\nafter = ['driver', 'options']\ntimeout = '8s'\nreboot = {}",
    );
    lab.apply(1).says(&["the module nvidia is not loaded", "the rollout stopped"]);
    lab.apply(1).says(&["driver failed", "the rollout stopped"]);
    assert_eq!(boots(&lab).iter().sum::<usize>(), 3);
}

#[test]
fn a_gpu_that_a_driver_upgrade_lost_is_still_missed_by_the_next_run() {
    let Some(lab) = gpu_hosts(1) else { return };
    let host = lab.host(1);
    // The made-up GPUs do not survive a boot.
    crate::health::make_hardware(host);
    host.sh("apt-get update; apt-get install -y nvidia-driver-570");
    lab.playbook("[tasks.driver]\nmodprobe.module = 'nvidia'\n[tasks.reboot]\nafter = 'driver'\ntimeout = '8s'\nreboot = {}\n[tasks.other]\nreboot = {}");
    for _ in 0..2 {
        lab.apply(1).says(&["only 0 of 8 GPUs are there", "--accept-broken node1"]);
    }
    lab.fabprov(&["apply", "--accept-broken", "node1"]).expect_code(0);
    lab.converge();
    assert_eq!(host.boots(), 2);
}

#[test]
fn a_slow_shutdown_is_not_taken_for_a_new_boot() {
    let Some(lab) = Lab::hosts(1) else { return };
    // A STAND-IN for a server that takes logins long after it was told to go down.
    lab.host(1).write(
        "/usr/local/sbin/reboot",
        "#!/bin/sh\nsetsid sh -c 'sleep 3; systemctl reboot' >/dev/null 2>&1 &\n",
    );
    lab.host(1).sh("chmod +x /usr/local/sbin/reboot");
    lab.playbook(&format!("{REBOOT_ON_CHANGE}\n[tasks.then]\nafter = 'reboot'\ncommand = {{ run = 'cp /etc/lab/boots seen', creates = '~/seen' }}"));
    lab.converge();
    assert_eq!(lab.host(1).user_sh("wc -l <seen"), "2\n");
}

#[test]
fn two_reboots_are_served_by_one_and_a_manual_one_pays_too() {
    let Some(lab) = Lab::hosts(1) else { return };
    let second = "[tasks.slow]\ncommand = { run = 'sleep 1; touch slow', creates = '~/slow' }\n[tasks.again]\non_change = 'slow'\nreboot = {}";
    lab.playbook(&format!("{REBOOT_ON_CHANGE}\n{second}"));
    lab.converge();
    assert_eq!(lab.host(1).boots(), 2);

    lab.host(1).sh("rm /etc/config");
    lab.fabprov(&["apply", "--no-reboot"]).expect_code(4);
    lab.host(1).reboot();
    lab.converge();
    assert_eq!(lab.host(1).boots(), 3);
}

#[test]
fn the_canary_goes_first_and_then_batches() {
    let Some(lab) = Lab::hosts(5) else { return };
    lab.playbook_with(
        "[rollout]\nbatch = 2",
        "[tasks.restart]\ndisruptive = true\ncommand = { run = 'date +%s%N >times; sleep 0.3; date +%s%N >>times', creates = '~/times' }",
    );
    lab.converge();
    let times = lab
        .all_hosts()
        .iter()
        .map(|host| host.user_sh("cat times").lines().map(|time| time.parse().unwrap()).collect());
    let mut times: Vec<Vec<u128>> = times.collect();
    times.sort();
    assert!(times[0][1] < times[1][0], "{times:?}");
    assert!(times[1][1].max(times[2][1]) < times[3][0], "{times:?}");
}

#[test]
fn a_canary_that_does_not_come_back_leaves_the_others_alone() {
    let Some(lab) = Lab::hosts(3) else { return };
    // A STAND-IN for a boot that fails: after it, nothing answers.
    lab.on_each_host(|host| {
        host.write(
            "/usr/local/sbin/reboot",
            "#!/bin/sh\ntouch /etc/rebooted; kill $(cat /run/sshd.pid)\n",
        )
    });
    lab.on_each_host(|host| drop(host.sh("chmod +x /usr/local/sbin/reboot")));
    lab.playbook(REBOOT_ON_CHANGE);
    let run = lab
        .fabprov(&["apply", "--json", "--var", "patience=3"])
        .expect_code(1)
        .says(&["did not come back"]);
    let rebooted =
        lab.all_hosts().iter().filter(|host| host.try_sh("test -e /etc/rebooted").status.success());
    assert_eq!(rebooted.count(), 1);
    assert_eq!((1..=3).filter(|host| run.task(*host, "reboot")["status"] == "held").count(), 2);

    // The controller remembers it, and so do the others in case the controller is another.
    let dead = (1..=3).find(|host| run.task(*host, "reboot")["status"] == "failed").unwrap();
    let (dead, flag) = (format!("node{dead}"), format!("--accept-broken 'node{dead}'"));
    lab.on_each_host(|host| drop(host.sh("rm /usr/local/sbin/reboot")));
    lab.apply(1).says(&[&flag]);
    lab.sh("rm -r .fabprov");
    lab.apply(1).says(&[&flag]);
    assert_eq!(boots(&lab), [1, 1, 1]);
    lab.fabprov(&["apply", "--accept-broken", "node9"]).expect_code(2);
    lab.fabprov(&["apply", "--accept-broken", &dead]).expect_code(1).says(&["1 host not reached"]);
    assert_eq!(boots(&lab).iter().sum::<usize>(), 5);
}

#[test]
fn a_run_that_is_killed_while_its_canary_is_away_still_stops_the_next() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.on_each_host(|host| {
        host.write(
            "/usr/local/sbin/reboot",
            "#!/bin/sh\nkill $(cat /run/sshd.pid); touch /etc/rebooted\n",
        );
        host.sh("chmod +x /usr/local/sbin/reboot");
    });
    let rebooted = || {
        lab.all_hosts()
            .iter()
            .filter(|host| host.try_sh("test -e /etc/rebooted").status.success())
            .count()
    };
    lab.playbook(REBOOT_ON_CHANGE);
    let mut controller = lab.command(&["apply"]).stderr(Stdio::null()).spawn().unwrap();
    while rebooted() == 0 {
        assert!(controller.try_wait().unwrap().is_none());
    }
    controller.kill().and_then(|()| controller.wait()).unwrap();
    lab.fabprov(&["apply", "--var", "patience=3"]).expect_code(1).says(&["the rollout stopped"]);
    assert_eq!(rebooted(), 1);
}

#[test]
fn the_host_that_a_disruptive_task_broke_is_the_next_run_s_canary_too() {
    let Some(lab) = Lab::hosts(3) else { return };
    lab.playbook("[tasks.flash]\ndisruptive = true\ncommand = { run = 'echo >>tries; false', always = true }");
    let tries = || {
        Vec::from_iter(lab.all_hosts().iter().map(|host| host.user_sh("touch tries; wc -l <tries")))
    };
    lab.apply(1);
    let canary = tries().iter().position(|tries| tries == "1\n").unwrap();
    // It is slow to log in to, so the others are at the gate first.
    lab.host(canary + 1).sh("sed -i '1i sleep 6' /home/cloud/.bashrc");
    lab.apply(1);
    lab.host(canary + 1).sh("sed -i 1d /home/cloud/.bashrc");
    assert_eq!(tries().concat().replace("0\n", ""), "2\n");
}

#[test]
fn a_busy_host_is_left_alone_unless_forced() {
    let Some(lab) = Lab::hosts(2) else { return };
    // A STAND-IN for a job: a process that holds a GPU's device file open, with no NVML to ask.
    lab.host(1).sh("touch /dev/nvidia0; setsid sleep 600 3</dev/nvidia0 >/dev/null 2>&1 &");
    lab.playbook(REBOOT_ON_CHANGE);
    lab.apply(4).says(&["the host is busy (sleep (pid"]);
    assert_eq!(boots(&lab), [1, 2]);
    lab.fabprov(&["apply", "--force"]).expect_code(0);
    assert_eq!(boots(&lab), [2, 2]);
}

#[test]
fn monitoring_daemons_do_not_make_a_host_busy() {
    let Some(lab) = Lab::hosts(1) else { return };
    // STAND-INS for daemons: copies of `sleep` that hold a GPU's device file open.
    for daemon in ["/opt/datadog-agent/bin/agent/agent", "/usr/bin/gpud", "/opt/site-watchdog"] {
        lab.host(1).sh(&format!(
            "touch /dev/nvidia0; install -D /bin/sleep {daemon}
            setsid {daemon} 600 3</dev/nvidia0 >/dev/null 2>&1 &"
        ));
        lab.host(1).wait_until(&format!("pidof {daemon}"));
    }
    lab.playbook(REBOOT_ON_CHANGE);
    let held = lab.apply(4).says(&["the host is busy (site-watchdog (pid"]);
    assert_eq!(held.task(1, "reboot")["reason"].to_string().matches("(pid").count(), 1);
    lab.playbook_with("busy.ignore = ['site-*']", REBOOT_ON_CHANGE);
    lab.converge();
    assert_eq!(lab.host(1).boots(), 2);
}

#[test]
fn the_controller_s_own_machine_is_not_rebooted() {
    let Some(lab) = Lab::hosts(1) else { return };
    let own = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    lab.host(1).write("/run/boot_id", own);
    lab.playbook(REBOOT_ON_CHANGE);
    lab.apply(4).says(&["fabprov runs on this machine"]);
    assert_eq!(lab.host(1).boots(), 1);
}

#[test]
fn a_terminal_is_asked_once_and_gets_no_reboot_that_it_did_not_approve() {
    let Some(lab) = Lab::hosts(1) else { return };
    let on_a_terminal = |answer: &str| {
        let mut script = lab.program("script");
        script.args(["-qec", concat!(env!("CARGO_BIN_EXE_fabprov"), " apply"), "/dev/null"]);
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        writeln!(stdin, "{answer}").unwrap();
        let output = child.wait_with_output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stdout).into_owned())
    };
    // `spoil` removes the file after the plan has looked at it.
    lab.playbook(&format!(
        "{}\n[tasks.spoil]\nbecome = true\ncommand = {{ run = 'rm -f /etc/config', read_only = true }}\nafter = 'config'\n[tasks.other]\nfile.path = '~/other'",
        REBOOT_ON_CHANGE
    ));
    let (code, text) = on_a_terminal("n");
    assert!(
        code == 4 && text.contains("Will reboot:") && text.contains("Nothing was changed"),
        "{text}"
    );
    lab.host(1).sh("test ! -e /etc/config; touch /etc/config");
    let (code, text) = on_a_terminal("y");
    assert!(code == 4 && text.contains("did not have this change"), "{text}");
    assert_eq!(lab.host(1).boots(), 1);
    let (code, text) = on_a_terminal("y");
    assert_eq!((code, lab.host(1).boots()), (0, 2), "{text}");
}
