//! The virtual machines behave as the other tests assume.

use crate::lab::Lab;

#[test]
fn vms_boot_their_own_initramfs_and_carry_rdma() {
    let Some(lab) = Lab::vms_with_two_rails(2) else { return };
    let (first, second) = (lab.host(1), lab.host(2));
    let live =
        || first.sh("grep -E '^(EnableStreamMemOPs|RegistryDwords):' /proc/driver/nvidia/params");
    lab.on_each_host(|host| host.add_soft_roce());
    first.install_gpu_stand_ins();
    assert_eq!(live(), "EnableStreamMemOPs: 0\nRegistryDwords: \"\"\n");

    // With the file gone from the disk, the options can only come from the new initramfs.
    let options = "options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords=\"PeerMappingOverride=1;\"\n";
    first.write("/etc/modprobe.d/nvidia.conf", options);
    first.sh("update-initramfs -u; rm /etc/modprobe.d/nvidia.conf");
    first.reboot();
    assert_eq!(live(), "EnableStreamMemOPs: 1\nRegistryDwords: \"PeerMappingOverride=1;\"\n");
    assert_eq!((first.boots(), second.boots()), (2, 1));

    for device in ["rxe0", "rxe1"] {
        let write = format!("timeout 120 ib_write_bw -d {device} -x 1 -s 4096 -n 10 -F");
        std::thread::scope(|scope| {
            scope.spawn(|| second.user_sh(&write));
            second.sh(
                "timeout 60 sh -c 'until ss -Hltn sport = 18515 | grep -q .; do sleep 0.2; done'",
            );
            assert!(first.user_sh(&format!("{write} node2")).contains("BW average"));
        });
    }

    // The two ways in which other tests spoil a link.
    first.sh("tc qdisc add dev ens4 root netem delay 500ms");
    let delayed = first.sh("ping -c 1 198.51.100.2 | grep -oP 'time=\\K[0-9]+'");
    assert!(delayed.trim().parse::<u32>().unwrap() >= 500);
    first.write(
        "/root/cut.nft",
        "table ip cut { chain in { type filter hook input priority 0; iif ens4 drop; }; }\n",
    );
    first.sh("nft -f /root/cut.nft");
    assert!(!first.try_sh("ping -c 1 -W 2 198.51.100.2").status.success());
}
