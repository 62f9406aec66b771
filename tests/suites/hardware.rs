//! GPUs, ports, rails and profiles, read from made-up sysfs trees.

use std::fs;
use std::os::unix::fs::symlink;

use fabprov_fleet::profiles::Catalog;
use fabprov_host::facts::rails::Source;
use fabprov_host::facts::{Facts, gpus, ports};
use fabprov_validate::metric::Metric;
use tempfile::TempDir;

struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// `path` is the chain of bridges, ending in the device.
    fn device(&self, path: &str, ids: [&str; 3], links: &[&str]) {
        let folder = format!("sys/devices/pci0000:00/{path}");
        for (file, id) in ["vendor", "device", "class"].into_iter().zip(ids) {
            self.write(&format!("{folder}/{file}"), id);
        }
        let listed = format!("sys/bus/pci/devices/{}", path.rsplit('/').next().unwrap());
        for link in links.iter().chain([&listed.as_str()]) {
            let link = self.0.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(self.0.path().join(&folder), link).unwrap();
        }
    }

    fn h100(&self, path: &str) {
        self.device(path, ["0x10de", "0x2330", "0x030200"], &[]);
    }

    fn adapter(&self, name: &str, path: &str, layer: &str) {
        let class = format!("sys/class/infiniband/{name}");
        self.device(path, ["0x15b3", "0x101e", "0x020700"], &[&format!("{class}/device")]);
        self.write(&format!("{class}/ports/1/state"), "4: ACTIVE");
        self.write(&format!("{class}/ports/1/rate"), "400 Gb/sec (4X NDR)");
        self.write(&format!("{class}/ports/1/link_layer"), layer);
    }

    fn facts(&self) -> Facts {
        Facts::of_hardware(self.0.path(), "/home/ada".as_ref(), &Default::default())
    }
}

fn flat_vm() -> Tree {
    let tree = Tree::new();
    tree.h100("0002:00:01.0");
    tree.h100("0002:00:02.0");
    tree.device("0002:00:03.0", ["0x10de", "0x22a3", "0x068000"], &[]);
    tree.adapter("mlx5_10", "0002:00:09.0", "InfiniBand");
    tree.adapter("mlx5_2", "0002:00:0a.0", "InfiniBand");
    tree
}

#[test]
fn gpus_leave_out_nvswitches_and_ports_come_in_natural_order() {
    let tree = flat_vm();
    tree.write(
        "proc/driver/nvidia/gpus/0002:00:01.0/information",
        "Model: \t\t NVIDIA H100 80GB HBM3",
    );
    let models: Vec<_> = gpus::read(tree.0.path()).into_iter().map(|gpu| gpu.model).collect();
    assert_eq!(models, [Some("NVIDIA H100 80GB HBM3".into()), None]);
    let ports: Vec<_> =
        ports::read(tree.0.path()).iter().map(|p| format!("{} {p}", p.name())).collect();
    assert_eq!(ports, ["mlx5_2 ACTIVE 400 Gb/s InfiniBand", "mlx5_10 ACTIVE 400 Gb/s InfiniBand"]);
}

#[test]
fn a_flat_bus_has_rails_only_from_a_topology_file_that_fits() {
    let tree = flat_vm();
    let switch = |n, gpu, nic| {
        format!(r#"<pci busid="ffff:ff:0{n}.0"><pci busid="{gpu}"/><pci busid="{nic}"/></pci>"#)
    };
    let xml = |switches: &[String]| format!("<system><cpu>{}</cpu></system>", switches.concat());
    let (first, second) =
        (switch(1, "0002:00:01.0", "0002:00:09.0"), switch(2, "0002:00:02.0", "0002:00:0A.0"));
    tree.write("etc/crusoe/nccl_topo/a100.xml", &xml(std::slice::from_ref(&first)));
    tree.write("etc/crusoe/nccl_topo/broken.xml", "<system");
    assert_eq!((tree.facts().hcas_source, tree.facts().hcas.len()), (None, 0));

    // Another instance type has the same addresses, wired the other way round.
    let crossed =
        [switch(1, "0002:00:01.0", "0002:00:0a.0"), switch(2, "0002:00:02.0", "0002:00:09.0")];
    tree.write("etc/crusoe/nccl_topo/b300-sxm.xml", &xml(&crossed));
    tree.write("etc/crusoe/nccl_topo/h100-sxm.xml", &xml(&[first, second]));
    let source = Source::TopologyFile("/etc/crusoe/nccl_topo/h100-sxm.xml".into());
    assert_eq!(tree.facts().hcas, ["mlx5_10", "mlx5_2"]);
    assert_eq!(tree.facts().hcas_source, Some(source));

    tree.write("etc/environment", "export NCCL_TOPO_FILE=\"/etc/crusoe/nccl_topo/b300-sxm.xml\"");
    assert_eq!(tree.facts().hcas, ["mlx5_2", "mlx5_10"]);
}

#[test]
fn the_pci_tree_gives_each_gpu_its_own_fabric_adapter() {
    let tree = Tree::new();
    let switch = "0000:00:01.0/0000:01:00.0";
    tree.h100(&format!("{switch}/0000:02:00.0/0000:03:00.0"));
    tree.h100(&format!("{switch}/0000:02:01.0/0000:04:00.0"));
    tree.adapter("mlx5_0", &format!("{switch}/0000:02:02.0/0000:05:00.0"), "Ethernet");
    tree.adapter("mlx5_1", "0000:00:02.0/0000:09:00.0", "InfiniBand");
    tree.adapter("mlx5_2", &format!("{switch}/0000:02:03.0/0000:06:00.0"), "InfiniBand");
    tree.adapter("mlx5_3", &format!("{switch}/0000:02:04.0/0000:07:00.0"), "InfiniBand");
    assert_eq!(tree.facts().hcas, ["mlx5_2", "mlx5_3"]);
}

#[test]
fn a_crusoe_node_is_held_to_its_profile_although_gpus_are_missing() {
    let tree = flat_vm();
    let catalog = Catalog::load(tree.0.path()).unwrap();
    let detect = |cloud: Option<&str>| {
        catalog.detect(&Facts { cloud: cloud.map(Into::into), ..tree.facts() }).unwrap()
    };
    assert_eq!(detect(None).name, "h100");
    let crusoe = detect(Some("crusoe"));
    assert_eq!((crusoe.gpus, crusoe.gbps_per_gpu()), (Some(8), Some(400.0)));
    assert_eq!(crusoe.rails, Vec::from_iter((1..=8).map(|n| format!("mlx5_{n}"))));
    assert_eq!(catalog.detect(&Facts { cloud: Some("crusoe".into()), ..Facts::default() }), None);
}

#[test]
fn a_users_profile_changes_only_what_it_sets() {
    let tree = Tree::new();
    tree.write("profiles/h100.toml", "floors.gemm = { value = 1, source = 'ours' }");
    tree.write("profiles/mine.toml", "extends = 'crusoe-h100'\nport_gbps = 200");
    let catalog = Catalog::load(tree.0.path()).unwrap();
    let mine = catalog.get("mine").unwrap();
    assert_eq!((mine.port_gbps, mine.gpus), (Some(200.0), Some(8)));
    assert_eq!([Metric::Gemm, Metric::HostToDevice].map(|m| mine.floors[&m].value), [1.0, 48.0]);
}

#[test]
fn a_bad_profile_is_refused() {
    for (text, message, line) in [
        ("gpus = 8\nport_gpbs = 1", "unknown field `port_gpbs`", Some(2)),
        ("port_gbps = 0", "above 0", Some(1)),
        ("floors.gemm = { value = nan, source = '' }", "above 0", Some(1)),
        ("extends = 'h1000'", "unknown profile `h1000`", None),
        ("extends = 'mine'", "extends itself", None),
    ] {
        let tree = Tree::new();
        tree.write("profiles/mine.toml", text);
        let error = Catalog::load(tree.0.path()).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
        assert_eq!(error.details().location.as_ref().map(|at| at.line), line);
    }
}
