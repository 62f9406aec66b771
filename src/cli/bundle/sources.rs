//! What a vendor asks for, and the shell that prints each.

/// A file's name in the archive, and its script.
pub const SOURCES: &[(&str, &str)] = &[
    (
        "system.txt",
        "uname -a; uptime; cat /etc/os-release /proc/cmdline; cd /sys/class/dmi/id 2>/dev/null || exit 0
        grep -H . sys_vendor product_name product_serial product_uuid board_serial chassis_serial bios_version",
    ),
    (
        "gpus.txt",
        "grep -Hs . /proc/driver/nvidia/version /proc/driver/nvidia/gpus/*/information
        nvidia-smi -q; nvidia-smi topo -m; nvidia-smi nvlink --errorcounters",
    ),
    (
        "adapters.txt",
        "cd /sys/class/infiniband && grep -Hs . */node_guid */sys_image_guid */fw_ver */board_id */hca_type \\
        */ports/*/state */ports/*/phys_state */ports/*/rate */ports/*/lid */ports/*/gids/0 \\
        */ports/*/counters/* */ports/*/hw_counters/*",
    ),
    ("pci.txt", "lspci -vvv -nn"),
    ("kernel.log", "dmesg --ctime || journalctl --dmesg --no-pager"),
    ("kernel-previous-boot.log", "journalctl --dmesg --boot=-1 --no-pager"),
    ("packages.txt", "dpkg-query -W"),
    (
        "nvidia-bug-report.log",
        r#"command -v nvidia-bug-report.sh >/dev/null || { echo "nvidia-bug-report.sh is not installed"; exit; }
        folder=$(mktemp -d) && trap 'rm -rf "$folder"' EXIT && trap exit TERM && cd "$folder" || exit
        nvidia-bug-report.sh >/dev/null; gzip -dcf nvidia-bug-report.log*"#,
    ),
];
