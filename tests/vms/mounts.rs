//! `mount` with real file systems: NFS between two hosts, ext4 and XFS.

use crate::lab::Lab;

#[test]
#[ignore = "it installs an NFS server and reboots under emulation; run it with `make test-slow`"]
fn nfs_and_disks_are_mounted_mended_and_there_after_a_boot() {
    let Some(lab) = Lab::vms(2) else { return };
    let (server, client) = (lab.host(1), lab.host(2));
    lab.playbook("tasks.tools.apt.packages = ['nfs-kernel-server', 'xfsprogs', 'e2fsprogs']");
    lab.apply(0);
    server.sh("mkdir /srv/a /srv/b; touch /srv/a/in-a /srv/b/in-b
        printf '%s *(rw,no_subtree_check)\\n' /srv/a /srv/b >/etc/exports; systemctl restart nfs-server");
    let uuid = client.sh("truncate -s 320M /srv/xfs; mkfs.xfs -q /srv/xfs
        truncate -s 16M /srv/ext4; mkfs.ext4 -q /srv/ext4; losetup -f /srv/ext4; udevadm settle
        blkid -o value -s UUID /srv/ext4");
    let playbook = |export: &str, options: &str| {
        lab.playbook_with(
            "groups.clients.hosts = 'node2'",
            &format!(
                "[tasks]
                nfs = {{ groups = 'clients', mount = {{ path = '/data', source = '192.0.2.1:{export}', type = 'nfs', options = '{options},nofail,bg' }} }}
                xfs = {{ groups = 'clients', mount = {{ path = '/xfs', source = '/srv/xfs', type = 'xfs', options = 'loop,noatime' }} }}
                ext4 = {{ groups = 'clients', mount = {{ path = '/ext4', source = 'UUID={}', options = 'nofail' }} }}",
                uuid.trim()
            ),
        )
    };
    playbook("/srv/a", "vers=4.1");
    lab.converge();
    let kinds =
        || client.sh("for path in /data /xfs /ext4; do findmnt -no FSTYPE $path; done | xargs");
    assert_eq!((kinds(), client.sh("ls /data")), ("nfs4 xfs ext4\n".into(), "in-a\n".into()));

    let fstab = client.read("/etc/fstab");
    playbook("/srv/typo", "vers=4.1");
    lab.apply(1).says(&["the mount in /etc/fstab is back"]);
    assert_eq!((client.read("/etc/fstab"), client.sh("ls /data")), (fstab, "in-a\n".into()));

    client.sh("mount -o remount,ro /ext4; umount /xfs");
    playbook("/srv/b", "vers=4.2,ro");
    assert_eq!(lab.converge().tasks(2, "changed"), ["nfs", "xfs", "ext4"]);
    let options = client.sh("touch /ext4/written; findmnt -no OPTIONS /data");
    assert!(options.starts_with("ro,") && options.contains("vers=4.2"), "{options}");

    // The loop device does not outlast a boot, and stands for a disk that has failed.
    client.reboot();
    client.wait_until("test -e /data/in-b");
    assert_eq!(lab.plan().tasks(2, "would_change"), ["ext4"]);
    assert_eq!(lab.apply(1).tasks(2, "failed"), ["ext4"]);
}
