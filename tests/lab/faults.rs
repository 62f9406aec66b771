//! Breaks a run with config, initramfs and reboot at chosen points, and checks that it still converges.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Host, Lab, Run};

const RELAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/relay.py");
const NEVER: usize = 1_000_000;

const PLAYBOOK: &str = r#"
[tasks.options]
modprobe = { module = "nvidia", options.NVreg_RegistryDwords = "Round={{ round }}" }
[tasks.config]
become = true
file = { path = "/etc/big.conf", content = "{% for _ in range(2000) %}round {{ round }}\n{% endfor %}" }
[tasks.initramfs]
on_change = "options"
initramfs = {}
[tasks.reboot]
on_change = ["initramfs", "config"]
reboot = {}
[tasks.handler]
become = true
after = "reboot"
on_change = "config"
command.run = "echo {{ round }} >/etc/handled"
"#;

impl Lab {
    /// From here on, each host is reached through the relay, which [`Lab::set_fault`] arms.
    pub fn use_relay(&self) {
        let config = format!(
            "ProxyCommand exec python3 -S {RELAY} %h {}/fault-%h.txt\n",
            self.dir().display()
        );
        self.write("config", config);
        self.edit_inventory("[ssh]", "[ssh]\nconfig = 'config'");
        self.on_each_host(|host| self.set_fault(host, "done", 0, 0));
    }

    pub fn set_fault(&self, host: &Host, action: &str, writes: usize, delay_ms: u64) {
        self.write(
            &format!("fault-{}.txt", host.address),
            format!("{action} {writes} {}", delay_ms as f64 / 1e3),
        );
    }

    /// How often the controller writes to a host's connection during `work`.
    pub fn writes_to(&self, host: &Host, work: impl FnOnce()) -> usize {
        self.set_fault(host, "cut", NEVER, 0);
        work();
        NEVER - self.fault_left(host).unwrap()
    }

    /// The writes that were still to go, or `None` if the fault has happened.
    fn fault_left(&self, host: &Host) -> Option<usize> {
        let state = std::fs::read_to_string(self.dir().join(format!("fault-{}.txt", host.address)))
            .unwrap();
        state.split(' ').nth(1)?.parse().ok().filter(|_| !state.starts_with("done"))
    }

    /// Breaks `points` runs, spread over the hosts. `longest_delay_ms` should reach into the long steps.
    pub fn break_runs(&self, points: usize, longest_delay_ms: u64) {
        self.on_each_host(|host| host.install_gpu_stand_ins());
        self.playbook(PLAYBOOK);
        self.use_relay();
        let broken = AtomicUsize::new(0);
        self.on_each_host(|host| {
            let mut random = fastrand::Rng::with_seed(host.address.bytes().map(u64::from).sum());
            let command = |verb: &str, round: usize| self.command(&[verb, "--limit", &host.name, "--var", &format!("round={round}")]);
            Run::from(command("plan", 0).output().unwrap()).expect_code(0);
            // A whole run first, to learn how many points it has.
            let (mut round, mut fault) = (0, ("cut", NEVER, 0));
            let mut writes = 0;
            while broken.load(Ordering::Relaxed) < points {
                round += 1;
                let boots = host.boots();
                self.set_fault(host, fault.0, fault.1, fault.2);
                let first = command("apply", round).output().unwrap();
                match self.fault_left(host) {
                    Some(left) if round == 1 => writes = NEVER - left,
                    Some(_) => {}
                    None => drop(broken.fetch_add(1, Ordering::Relaxed)),
                }
                self.set_fault(host, "done", 0, 0);
                let story = format!("{} in round {round}, after {fault:?}:\n{}", host.name, String::from_utf8_lossy(&first.stderr));
                if !first.status.success() {
                    // A host that is on its way down or up is simply not there yet.
                    let rerun = std::iter::repeat_with(|| {
                        host.wait_for_boots(boots);
                        Run::from(command("apply", round).output().unwrap())
                    });
                    let is_away = |run: &Run| run.stdout.contains("1 host not reached");
                    let rerun = rerun.take(5).find(|run| !is_away(run));
                    assert!(rerun.as_ref().is_some_and(|run| run.code == 0), "{story}\n{rerun:#?}");
                }
                let state = "wc -l </etc/lab/boots; grep -o 'Round=[0-9]*' /proc/driver/nvidia/params; uniq -c /etc/big.conf | xargs; cat /etc/handled; find /etc /boot -name '.fabprov-*'";
                assert_eq!(host.sh(state), format!("{}\nRound={round}\n2000 round {round}\n{round}\n", boots + 1), "{story}");
                let delay = if random.bool() { 0 } else { random.u64(..longest_delay_ms) };
                fault = (["kill", "kill", "cut"][random.usize(..3)], random.usize(1..=writes), delay);
            }
        });
    }
}
