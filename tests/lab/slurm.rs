//! A real Slurm cluster on lab hosts, which also comes back after a reboot.

use super::Lab;

const CONFIGURATION: &str = "\
ClusterName=lab
SlurmUser=root
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PartitionName=all Nodes=ALL Default=YES
";

impl Lab {
    /// The first `nodes` hosts run jobs, and the last host of the lab is the controller.
    pub fn start_slurm(&self, nodes: usize) {
        let head = self.all_hosts().last().unwrap();
        let (name, address) = (&head.name, &head.address);
        let nodes_line = format!("NodeName=node[1-{nodes}] NodeAddr=192.0.2.[1-{nodes}] CPUs=1");
        self.on_each_host(|host| {
            let controller = if host.name == *name { "slurmctld" } else { "" };
            host.sh(&format!(
                "printf '#!/bin/sh\\nexit 101' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d; apt-get update
                DEBIAN_FRONTEND=noninteractive apt-get install -y {controller} slurmd slurm-client munge"
            ));
            let configuration = format!("SlurmctldHost={name}({address})\n{nodes_line}\n{CONFIGURATION}");
            host.write("/etc/slurm/slurm.conf", configuration);
            // Lab hosts have no cgroups, and only the v2 plugin insists on them.
            host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n");
            host.write("/etc/munge/munge.key", "a key that is only for this lab, and long enough");
            host.sh(&format!("mkdir -p /run/munge; munged --force; {controller}"));
        });
        for host in &self.all_hosts()[..nodes] {
            // A namespace host shares this machine's uptime, so -b has to tell Slurm of its boot.
            host.write(
                "/usr/lib/lab/load-nvidia",
                "#!/bin/sh\nmkdir -p /run/munge; munged --force; slurmd -b\n",
            );
            host.sh("chmod +x /usr/lib/lab/load-nvidia; ulimit -l $(ulimit -Hl); slurmd");
        }
        head.wait_until(&format!("test \"$(sinfo -ho %T:%D)\" = idle:{nodes}"));
    }
}
