//! `examples/slurm-site` on real Slurm and munge. systemd is a stand-in, which starts the real daemons.

use crate::lab::Lab;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/slurm-site");

/// The example's playbooks as they are, with an inventory for the lab.
fn copy_example(lab: &Lab) {
    lab.sh(&format!(
        "cp {EXAMPLE}/* . && mkdir -p served tools/bin && echo 'echo tool' >tools/bin/tool
        tar -C tools -czf served/tools.tar.gz bin"
    ));
    lab.fabprov(&["graph"]).expect_code(0).says(&["slurmctld", "slurmd"]);
    let (served, repository) =
        (lab.serve_folder("site", lab.dir().join("served")), lab.url("container"));
    let key = lab.sh("ssh-keygen -yf lab_key");
    lab.inventory(&format!(
        "playbooks = ['compute.toml']
        groups.controller = {{ hosts = 'node1', playbooks = 'controller.toml', validate = [] }}
        groups.compute.hosts = 'node[2-3]'
        [vars]
        users = [{{ name = 'alice', uid = 2001, keys = ['{}'] }}, {{ name = 'bob', uid = 2002, keys = [] }}]
        scratch = {{ source = 'tmpfs', type = 'tmpfs', options = 'size=1m' }}
        repository_url = '{repository}/stable/deb/amd64'
        repository_key = '{repository}/gpgkey'
        site_packages = ['nvidia-container-toolkit']
        tools_url = '{served}/tools.tar.gz'
        cgroup_plugin = 'cgroup/v1'",
        key.trim()
    ));
    lab.on_each_host(|host| {
        host.write("/usr/local/bin/systemctl", include_str!("../stand-ins/systemctl-with-daemons"));
        host.sh("chmod +x /usr/local/bin/systemctl");
    });
}

fn run_a_job(lab: &Lab) {
    lab.host(1).wait_until("test \"$(sinfo -ho %T:%D)\" = idle:2");
    let job = "cd jobs && srun -N2 sh -c \"hostname; sh /opt/tools/bin/tool\" | sort";
    let printed =
        lab.sh(&format!("ssh -i lab_key -oUserKnownHostsFile=known_hosts alice@192.0.2.1 '{job}'"));
    assert_eq!(printed, "node2\nnode3\ntool\ntool\n");
}

#[test]
fn the_example_site_runs_a_job_and_its_drift_is_mended() {
    let Some(lab) = Lab::hosts(3) else { return };
    copy_example(&lab);
    let first = lab.converge();
    let key = lab.host(1).read("/root/munge.key");
    assert!(!first.to_string().contains(&key[..20]));
    lab.host(2).sh("test ! -e /root/munge.key; test $(stat -c %U /home/bob/jobs) = bob");
    run_a_job(&lab);

    lab.host(3).sh("rm /home/alice/.ssh/authorized_keys /opt/tools/bin/tool; rmdir /home/bob/jobs
        umount /scratch; sed -i s/65536/1024/ /etc/security/limits.d/site.conf
        echo damaged >>/etc/apt/keyrings/repository.asc; echo x >>/etc/munge/munge.key
        sed -i /node2/d /etc/slurm/slurm.conf");
    lab.fabprov(&["plan", "--check"]).expect_code(3).says(&["users[alice]", "limits[nofile]"]);
    let fixed = lab.converge();
    let drifted =
        "users job_folders scratch limits repository tools munge_key munge slurm_conf slurmd";
    assert_eq!(fixed.tasks(3, "changed").join(" "), drifted);
    assert!(fixed.tasks(1, "changed").is_empty() && fixed.tasks(2, "changed").is_empty());
    run_a_job(&lab);

    // The facts of the other hosts are read all the same, but the key is not made anew.
    let alone = lab.fabprov(&["apply", "--limit", "node3", "--json"]).expect_code(4);
    assert_eq!(alone.task(1, "slurm_conf")["status"], "ok");
    alone.says(&["it runs on node1, which is not in this run"]);
}
