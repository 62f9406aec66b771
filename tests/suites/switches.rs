//! The map, as the real agent reads it from the real ibsim and opensm. Only the hosts are made up.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fabprov_model::bench::fabric::{FindSwitches, Sweep};
use fabprov_model::bench::{AnyAnswer, AnyCommand, Outcome};
use fabprov_model::ports::Port;
use fabprov_validate::fabric::{self, ibnetdiscover, slurm};
use fabprov_validate::{CheckResult, Suite, Validation};

use crate::fake::{Fleet, Hooks, Machine, NAMES, expect};

/// `make test` unpacks them there.
const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/usr");
const RAILS: usize = 4;

/// Four hosts of four rails, a leaf for each rail, and two spines. A leaf has host N on port N, and the
/// spines on ports 5 to 8.
fn listing(swaps: bool, narrow: &[(&str, usize)]) -> String {
    let mut links = Vec::new();
    for rail in 0..RAILS {
        for (index, host) in NAMES.iter().enumerate() {
            let leaf = if swaps && *host == "c" && rail < 2 { 1 - rail } else { rail };
            links.push([(format!("leaf{leaf}"), index + 1), (format!("{host} mlx5_{rail}"), 1)]);
        }
        links.extend((0..4).map(|up| {
            [(format!("leaf{rail}"), 5 + up), (format!("spine{}", up / 2), 1 + 2 * rail + up % 2)]
        }));
    }
    let mut nodes = std::collections::BTreeMap::<_, String>::new();
    for [a, b] in &links {
        let width = if narrow.contains(&(&*a.0, a.1)) { 1 } else { 4 };
        for (own, far) in [(a, b), (b, a)] {
            *nodes.entry(&own.0).or_default() +=
                &format!("[{}]\t\"{}\"[{}]\t# lid 0 {width}xHDR\n", own.1, far.0, far.1);
        }
    }
    let node = |(name, ports): (&String, String)| {
        format!(
            "{} \"{name}\"\n{ports}\n",
            if name.contains("mlx5") { "Hca\t1" } else { "Switch\t8" }
        )
    };
    nodes.into_iter().map(node).collect()
}

struct Simulator {
    folder: tempfile::TempDir,
    ibsim: Mutex<Child>,
}

impl Simulator {
    fn start(listing: &str) -> Option<Arc<Self>> {
        if !Path::new(TOOLS).join("bin/ibsim").exists() {
            let _ = writeln!(
                std::io::stderr(),
                "skipped: ibsim is not unpacked; `make test` does that"
            );
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("net"), listing).unwrap();
        let mut ibsim = Self::program(folder.path(), &format!("{TOOLS}/bin/ibsim"));
        let ibsim =
            ibsim.args(["-s", "net"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let simulator = Self { folder, ibsim: Mutex::new(ibsim) };
        simulator.manage();
        Some(Arc::new(simulator))
    }

    fn program(folder: &Path, path: &str) -> Command {
        let mut command = Command::new(path);
        let libraries = format!("{TOOLS}/lib/{}-linux-gnu", std::env::consts::ARCH);
        command.current_dir(folder).env("LD_LIBRARY_PATH", libraries).stderr(Stdio::null());
        command.env("IBSIM_SOCKNAME", folder.file_name().unwrap());
        command
    }

    fn client(&self, path: &str, node: &str) -> Command {
        let mut command = Self::program(self.folder.path(), path);
        let preload =
            format!("{TOOLS}/lib/{}-linux-gnu/umad2sim/libumad2sim.so", std::env::consts::ARCH);
        command.env("LD_PRELOAD", preload).env("SIM_HOST", node);
        command
    }

    /// opensm gives out LIDs and routes, and ends.
    fn manage(&self) {
        let mut opensm = self.client(&format!("{TOOLS}/sbin/opensm"), "leaf0");
        opensm.args(["-o", "-f", "opensm.log"]).env("OSM_CACHE_DIR", ".").env("OSM_TMP_DIR", ".");
        assert!(opensm.output().unwrap().status.success());
    }

    fn console(&self, line: &str) {
        writeln!(self.ibsim.lock().unwrap().stdin.as_ref().unwrap(), "{line}").unwrap();
        std::thread::sleep(Duration::from_millis(300));
    }

    /// A simulated process has one adapter, which is always called `ibsim0`.
    fn ask(
        &self,
        host: usize,
        port: &Port,
        command: impl Fn(Port) -> AnyCommand,
    ) -> Outcome<AnyAnswer> {
        let mut agent = self.client(
            env!("CARGO_BIN_EXE_fabprov-agent"),
            &format!("{} {}", NAMES[host], port.device),
        );
        let mut agent =
            agent.arg("bench").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let command = command(Port { device: "ibsim0".into(), ..port.clone() });
        writeln!(agent.stdin.as_ref().unwrap(), "{}", serde_json::to_string(&command).unwrap())
            .unwrap();
        let answer = BufReader::new(agent.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        agent.wait().unwrap();
        serde_json::from_str(&answer).unwrap()
    }

    /// `under_load` is typed at the console between the first sweep and the second.
    fn validate(self: &Arc<Self>, under_load: &'static str) -> Validation {
        let machine = Machine::build("vm-with-a-shipped-file");
        let mut host = machine.read_without(&Vec::from_iter(machine.parts.iter().skip(2 * RAILS)));
        (host.read.facts.cloud, host.read.facts.nvswitches) = (None, 0);
        let (mut fleet, simulator) =
            (Fleet::of(vec![host; 4]).with("rdma.floors.rdma_write_gpu = 100"), self.clone());
        fleet.hooks = Hooks::tampering(move |host, _, command, outcome| match command {
            AnyCommand::FindSwitches(FindSwitches { ports, lldp_wait }) => {
                let alone = |port| FindSwitches { ports: vec![port], lldp_wait: *lldp_wait }.into();
                let seen = ports.iter().flat_map(|port| match simulator.ask(host, port, alone) {
                    Ok(AnyAnswer::FindSwitches(seen)) => seen,
                    other => panic!("{other:?}"),
                });
                *outcome = Ok(AnyAnswer::FindSwitches(seen.collect()));
            }
            AnyCommand::Sweep(Sweep { port, routes }) => {
                *outcome =
                    simulator.ask(host, port, |port| Sweep { port, routes: routes.clone() }.into());
                if routes.is_empty() && !under_load.is_empty() {
                    simulator.console(under_load);
                }
            }
            _ => {}
        });
        fleet.validate(&[Suite::Rdma])
    }

    fn saved_listing(&self) -> String {
        let output = self.client(&format!("{TOOLS}/sbin/ibnetdiscover"), "leaf0").output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let ibsim = self.ibsim.get_mut().unwrap();
        let _ = ibsim.kill().and_then(|()| ibsim.wait());
    }
}

fn told(validation: &Validation) -> Vec<String> {
    validation
        .findings
        .iter()
        .map(|it| format!("{} {}: {}", it.code.id(), it.subject, it.full_evidence()))
        .collect()
}

#[test]
fn a_healthy_fabric_raises_nothing_and_each_fault_is_named_at_both_ends() {
    let Some(simulator) = Simulator::start(&listing(false, &[])) else { return };
    let healthy = simulator.validate("");
    assert_eq!(told(&healthy), [""; 0]);
    let map = healthy.fabric.as_ref().unwrap();
    assert!(map.is_whole && map.cables.len() == 16 && map.switches.len() == 6);
    let passed = |check| {
        healthy
            .coverage
            .iter()
            .find(|row| row.check == check && row.result == CheckResult::Pass)
            .map(|row| row.subjects)
    };
    assert_eq!(["spines", "uplinks", "switch-counters"].map(passed), [Some(4), Some(16), Some(32)]);
    assert_eq!(slurm::topology(map), "SwitchName=leaf0 Nodes=a,b,c,d\n");

    // The real routes to the adapters of leaf1 lead over a spine to their own ports.
    let listed = ibnetdiscover::parse(&simulator.saved_listing()).unwrap();
    let port = Port { device: "mlx5_0".into(), port: 1, ..Port::default() };
    let routes: Vec<_> = (1..=22)
        .map(|to_lid| fabprov_model::bench::fabric::RouteQuery {
            from: map.cables[0].switch_id.clone(),
            to_lid,
        })
        .collect();
    let Ok(AnyAnswer::Sweep(swept)) =
        simulator.ask(0, &port, |port| Sweep { port, routes: routes.clone() }.into())
    else {
        panic!()
    };
    let with_hops = |hops| swept.routes.iter().filter(|(_, exits)| exits.len() == hops).count();
    assert_eq!([with_hops(1), with_hops(3), listed.len()], [4, 12, 6]);

    let erring = simulator.validate("PerformanceSet \"spine1\"[3] PortCounters.SymbolErrorCounter=1234\nPerformanceSet \"leaf2\"[2] PortCounters.LinkDownedCounter=3");
    assert_eq!(
        told(&erring),
        [
            "rdma-link-errors b mlx5_2: during the test, leaf2 port 2 counted link_downed 3; cabled to leaf2 port 2, which counts link_downed 3",
            "uplink-errors leaf1 port 7 to spine1 port 3: during the test, spine1 port 3 counted symbol_error 1234",
        ]
    );
    expect(&simulator.validate(""), "Pass: Pass Pass Pass Pass", &[]);

    simulator.console("Unlink \"leaf3\"[6]");
    simulator.manage();
    let pulled = simulator.validate("");
    assert!(
        told(&pulled)[0].starts_with(
            "uplink-missing leaf3 port 6 to spine0 port 8: leaf3 has 1 of the 2 links"
        ),
        "{:#?}",
        told(&pulled)
    );
    let moved: Vec<_> =
        map.moves_to(pulled.fabric.as_ref().unwrap()).into_iter().map(|it| it.end).collect();
    assert_eq!(moved, ["leaf3 port 6", "spine0 port 8"]);

    simulator.console("ReLink \"leaf3\"[6]");
    simulator.manage();
    simulator.console("Error \"leaf1\" 100");
    let mut silent = simulator.validate("");
    assert!(!silent.fabric.as_ref().unwrap().is_whole);
    map.annotate(&mut silent.findings, true);
    let told = told(&silent).join("\n");
    assert!(
        told.contains("switch-silent spine0 port 3:")
            && told.contains("does not answer; last seen on leaf1 port 4"),
        "{told}"
    );
    assert_eq!(silent.verdict, fabprov_validate::Verdict::Incomplete, "{told}");
}

#[test]
fn swapped_cables_and_narrow_links_are_named_live_and_from_a_saved_listing() {
    let Some(simulator) = Simulator::start(&listing(true, &[("leaf2", 8), ("leaf3", 1)])) else {
        return;
    };
    let live = simulator.validate("");
    expect(
        &live,
        "Fail: Pass Pass Fail Pass",
        &[
            "cables-swapped c mlx5_0",
            "cables-swapped c mlx5_1",
            "uplink-rate leaf2 port 8 to spine1 port 6",
        ],
    );
    assert_eq!(
        live.findings[0].fix,
        "swap the cables of c mlx5_0 (now on leaf1 port 3) and c mlx5_1 (now on leaf0 port 3)"
    );
    let page = crate::report::page_showing(live);
    assert!(
        page.contains("uplink-rate: leaf2 port 8 to spine1 port 6")
            && page.matches("class=\"faulty\"").count() == 3
    );

    let listing = simulator.saved_listing();
    let saved =
        fabric::judge_listing(ibnetdiscover::parse(&listing.replace('\n', "\r\n")).unwrap())
            .conclude();
    let faults = crate::fake::faults(&saved);
    assert_eq!(
        faults,
        [
            "rdma-link-rate a mlx5_3",
            "cables-swapped c mlx5_0",
            "cables-swapped c mlx5_1",
            "uplink-rate leaf2 port 8 to spine1 port 6"
        ]
    );
    let cut = fabric::judge_listing(
        ibnetdiscover::parse(&listing[..listing.rfind("\nSwitch").unwrap()]).unwrap(),
    );
    assert!(crate::fake::faults(&cut.conclude()).iter().any(|it| it.starts_with("switch-silent")));
}
