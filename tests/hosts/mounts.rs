//! The kind `mount`.

use crate::lab::Lab;

#[test]
fn mounts_are_made_mended_and_removed_and_a_bad_one_stays_out_of_fstab() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("mkdir /srv/a /srv/b; touch /srv/a/in-a /srv/b/in-b");
    let original = host.read("/etc/fstab");
    let playbook = |options: &str, source: &str, state: &str| {
        lab.playbook(&format!(
            r#"
            [tasks]
            scratch.mount = {{ path = "/mnt/my scratch", source = "tmpfs", type = "tmpfs", options = "{options}", state = "{state}" }}
            data.mount = {{ path = "/data", source = "{source}", options = ["bind", "ro"], state = "{state}" }}
            "#
        ))
    };
    let options = || host.sh("findmnt -no OPTIONS '/mnt/my scratch'");
    playbook("size=1m,noexec", "/srv/a", "present");
    lab.fabprov(&["plan"])
        .expect_code(0)
        .says(&["mount /srv/a at /data", "+/srv/a /data none bind,ro 0 0"]);
    assert_eq!(host.read("/etc/fstab"), original);
    lab.converge();
    assert!(options().contains("noexec") && options().contains("size=1024k"));
    assert_eq!(host.sh("touch /data/x || ls /data"), "in-a\n");
    // The lines are ones that mount itself takes.
    host.sh("umount /data '/mnt/my scratch'; mount /data; mount '/mnt/my scratch'; touch '/mnt/my scratch/kept'");
    lab.fabprov(&["plan", "--check"]).expect_code(0);

    host.sh("umount /data; mount -o remount,ro,exec '/mnt/my scratch'");
    let run = lab.converge();
    assert_eq!(run.tasks(1, "changed").len(), 2);
    assert!(options().starts_with("rw,") && options().contains("noexec"));

    let fstab = host.read("/etc/fstab");
    playbook("size=1m,noexec", "/srv/missing", "present");
    lab.apply(1).says(&["the mount in /etc/fstab is back", "/etc/fstab is unchanged"]);
    assert_eq!((host.read("/etc/fstab"), host.sh("ls /data")), (fstab, "in-a\n".into()));

    let fstab = host.read("/etc/fstab");
    lab.playbook("tasks.a.mount = { path = '/typo', source = '/dev/none', type = 'ext4', options = 'nofail' }");
    lab.apply(1).says(&["mounting /dev/none at /typo"]);
    assert_eq!(host.read("/etc/fstab"), fstab);

    playbook("size=2m", "/srv/b", "present");
    assert!(lab.plan().task(1, "data")["disruptive"].is_string());
    lab.converge();
    assert!(!options().contains("noexec") && options().contains("size=2048k"));
    assert_eq!(host.sh("ls /data; ls '/mnt/my scratch'"), "in-b\nkept\n");

    playbook("size=2m", "/srv/b", "absent");
    lab.converge();
    assert_eq!(host.read("/etc/fstab"), original);
    assert_eq!(host.sh("ls /data; ls '/mnt/my scratch'; ls /srv/b"), "in-b\n");
}
