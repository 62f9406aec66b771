//! Debian's real NVIDIA drivers, from its signed archive, built by the real DKMS.
//!
//! The host has no GPU and may load no module, so the real software ends at the built module, its
//! libraries and the initramfs. From there a stand-in shows that module as loaded after a boot.

use crate::lab::Lab;

#[test]
#[ignore = "it compiles NVIDIA's modules for about 20 minutes; `make test-real` runs it"]
fn debian_s_drivers_are_installed_upgraded_and_rolled_back_and_the_open_one_is_caught() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let cache = std::env::var("FABPROV_LAB_CACHE").unwrap_or("/var/cache/fabprov-lab".into());
    let mirror = lab.serve_folder("debian", format!("{cache}/debian-mirror"));
    host.load_dkms_modules_at_boot();
    host.write(
        "/etc/apt/sources.list",
        format!("deb {mirror}/debian bookworm main\ndeb {mirror}/debian-security bookworm-security main\n"),
    );
    // 470 is built three times, and ccache saves most of the last two.
    host.write(
        "/etc/apt/apt.conf.d/99test",
        "DPkg::Path \"/opt/ccache:/usr/sbin:/usr/bin:/sbin:/bin\";\n",
    );
    host.write(
        "/etc/ccache.conf",
        "cache_dir = /var/cache/ccache\nsloppiness = include_file_mtime,include_file_ctime,time_macros\n",
    );
    host.sh("apt-get update; apt-get install -y ccache; rm /var/lib/apt/lists/*_*
        mkdir /opt/ccache; for name in gcc-12 x86_64-linux-gnu-gcc-12; do ln -s /usr/bin/ccache /opt/ccache/$name; done");
    let want = |version: &str, modules: &str| {
        lab.inventory(&format!(
            "playbooks = ['gpu-node', 'ibgda']\nvalidate = []\n[vars]\ncuda_version = ''\ncuda_home = ''\n\
             driver_source = 'distribution'\ndriver_version = '{version}'\ndriver_kernel_modules = '{modules}'\n\
             debian_repository = '{mirror}/debian'\ndebian_security_repository = '{mirror}/debian-security'\n"
        ));
    };
    let began = std::time::Instant::now();
    let report = |step: &str| {
        println!("{:>5} s: {step}: {}", began.elapsed().as_secs(), host.driver_versions())
    };

    want("470", "proprietary");
    lab.converge_to_driver("470.256.02");
    // Debian loads its renamed module through an `install` line, which has to pass the options on.
    let loading = host.sh("modprobe -S $(linux-version list) --show-depends nvidia");
    assert!(loading.contains("NVreg_EnableStreamMemOPs=1"), "{loading}");
    // The options are in a file of their own: Debian's nvidia.conf belongs to one driver.
    host.sh("! grep -r NVreg_EnableStreamMemOPs /etc/nvidia");
    report("installed");

    want("535", "proprietary");
    let newest =
        host.sh("apt-cache madison nvidia-kernel-dkms | awk -F '[|-]' 'NR == 1 { print $4 }'");
    println!("{}", lab.fabprov(&["plan"]).expect_code(0).says(&["nvidia-tesla-470-kernel-dkms"]));
    lab.converge_to_driver(newest.trim());
    assert_eq!(
        host.sh("dkms status | wc -l; dpkg -l | grep -c '^.i.*tesla-470' || true"),
        "1\n0\n"
    );
    report("upgraded");

    want("470", "proprietary");
    lab.converge_to_driver("470.256.02");
    report("rolled back");

    let holds = host.sh("apt-mark showhold");
    want("535", "open");
    let failed = lab.fabprov(&["apply"]).expect_code(1);
    println!(
        "{}",
        failed.says(&["the old packages are back in place", "does not build for kernel"])
    );
    assert_eq!((host.boots(), host.driver_versions()), (4, ["470.256.02"; 3].join(" ")));
    assert_eq!(host.sh("dpkg --audit; apt-mark showhold"), holds);
    want("470", "proprietary");
    lab.fabprov(&["plan", "--check"]).expect_code(0);
    report("the open module was caught");
}
