//! What a run costs in bytes sent, memory and open files.

use crate::lab::Lab;

#[test]
fn a_source_is_sent_only_where_it_differs() {
    let Some(lab) = Lab::hosts(2) else { return };
    let mut content = vec![0; 4 << 20];
    fastrand::Rng::with_seed(1).fill(&mut content);
    lab.write("big", &content);
    lab.write("folder/big", &content);
    lab.write("folder/note", "one\n");
    lab.write("small", "new\n");
    lab.write("empty", "");
    lab.playbook(
        "[tasks.big]\nbecome = true\nfile = { path = '/etc/big', source = 'big' }\n\
         [tasks.folder]\nfile = { path = '~/folder', source = 'folder' }\n\
         [tasks.small]\nfile = { path = '~/small', source = 'small' }\n\
         [tasks.empty]\nfile = { path = '~/empty', source = 'empty' }",
    );
    lab.on_each_host(|host| drop(host.user_sh("echo old | tee small >empty")));
    assert!(
        lab.plan().task(1, "small")["changes"][0]["diff"].as_str().unwrap().contains("-old\n+new")
    );
    lab.converge();
    lab.host(2).sh("printf xy | dd of=/etc/big bs=1 seek=99 conv=notrunc");
    lab.write("folder/note", "two\n");
    lab.plan().says(&["+two"]);
    let megabytes_to = |command: &str| {
        let received = |host: usize| -> u64 {
            lab.host(host).read("/sys/class/net/ens3/statistics/rx_bytes").trim().parse().unwrap()
        };
        let before = [1, 2].map(received);
        lab.fabprov(&[command]).expect_code(0);
        [1, 2].map(|host| (received(host) - before[host - 1]) >> 20)
    };
    assert_eq!(megabytes_to("plan"), [0, 0]);
    assert_eq!(megabytes_to("apply"), [0, 5]);
    let expected = lab.sh("sha256sum <big; cat small empty folder/note");
    lab.on_each_host(|host| {
        assert_eq!(host.user_sh("sha256sum </etc/big; cat small empty folder/note"), expected)
    });
}

#[test]
fn more_commands_than_open_files_all_run() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("sed -i '1i ulimit -n 1024' /home/cloud/.bashrc; mkdir -m 777 /srv/ran");
    // Each waits for the lock that the test holds, so that as many as may run at once.
    let task = |number| {
        format!(
            "[tasks.t{number}]\ncommand = {{ run = ': >/srv/ran/{number}; exec flock -s /srv/ran true', always = true }}\n"
        )
    };
    lab.playbook(&(0..600).map(task).collect::<String>());
    host.sh("exec 3</srv/ran; flock 3; setsid sh -c 'until [ $(ls /srv/ran | wc -l) -ge 128 ]; do sleep 0.1; done; sleep 2; ls /srv/ran | wc -l >/srv/at-once' >/dev/null 2>&1 &");
    assert_eq!(lab.apply(0).tasks(1, "changed").len(), 600);
    assert_eq!(host.read("/srv/at-once"), "128\n");
}

#[test]
fn hosts_that_send_only_a_hash_of_their_packages_are_each_recorded_with_their_own() {
    let Some(lab) = Lab::hosts(4) else { return };
    for host in [2, 4] {
        lab.host(host).sh("apt-get update; apt-get install -y 'lab-hello=1*'");
    }
    lab.playbook("tasks.hello.apt.packages = 'lab-hello=2*'");
    lab.apply(0);
    let stored = lab.sh("cat .fabprov/runs/*/run.json");
    let stored: serde_json::Value = serde_json::from_str(&stored).unwrap();
    let version = |host: usize, when: &str| {
        let list = stored["hosts"][host][when]["package"].as_u64().unwrap();
        stored["states"][list as usize]["lab-hello"].as_str()
    };
    let all = |when| [0, 1, 2, 3].map(|host| version(host, when));
    assert_eq!(all("before"), [None, Some("1.0"), None, Some("1.0")]);
    assert_eq!(all("after"), [Some("2.0"); 4]);
}
