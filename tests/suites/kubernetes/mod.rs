//! The `nccl-tests` suite on Kubernetes. One cluster serves every scenario, as it is slow to start.

mod cluster;

use std::process::Child;

use cluster::{Cluster, node, wait_until};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

const ALL: &str = "[kubernetes]\n";
const PAIR: &str = "[kubernetes]\nnodes = ['gpu1', 'gpu2']\npatience = '1s'\n";

/// `findings` are codes, each with its host if it has one.
#[track_caller]
fn expect(fabprov: Child, code: i32, findings: &[&str]) -> Value {
    let output = fabprov.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    let json: Value = serde_json::from_slice(&output.stdout).expect(&text);
    let name = |finding: &Value| {
        let parts = [&finding["code"], &finding["subject"]["host"]].map(Value::as_str);
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    };
    let mut found: Vec<_> = json["findings"].as_array().into_iter().flatten().map(name).collect();
    // The slow runs among these fall under the baseline that the first one sets.
    found.retain(|name| name != "regression");
    assert!(output.status.code() == Some(code) && found == findings, "{found:?}\n{text}");
    json
}

#[test]
fn every_scenario_against_a_real_control_plane() {
    let Some(mut cluster) = Cluster::start() else { return };
    let kubelet = cluster.start_stand_in();
    let nodes = (1..=4).map(|number| node(&format!("gpu{number}"), 8, 8, kubelet));
    let runtime = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"});
    cluster.feed(
        "create -f -",
        &nodes.chain([runtime]).map(|object| object.to_string()).collect::<String>(),
    );

    missing_apis_are_named(&cluster);
    a_healthy_cluster_passes_and_is_left_clean(&cluster);
    gb200_gets_a_compute_domain_and_keep_keeps_both(&cluster);
    one_slow_node_among_four_is_named(&cluster);
    two_models_of_gpu_are_not_judged_as_one(&cluster);
    a_job_that_cannot_start_is_explained(&cluster);
    a_deadline_or_ctrl_c_deletes_only_our_job(&cluster);
    a_user_who_may_not_list_nodes_can_still_test(&cluster);
    nodes_that_lack_devices_are_named(&cluster, kubelet);
    values_stay_text(&cluster);
}

fn jobs(cluster: &Cluster) -> String {
    cluster.kubectl("get mpijobs,computedomains --all-namespaces -o name")
}

fn missing_apis_are_named(cluster: &Cluster) {
    let gb200 = format!("profile = 'gb200'\n{ALL}");
    expect(cluster.fabprov(&gb200, &[]), 4, &["no-mpi-operator", "no-compute-domain"]);
    expect(cluster.fabprov("[kubernetes]\ncontext = 'absent'", &[]), 4, &["scheduler-error"]);
    cluster.define("MPIJob", "kubeflow.org", "v2beta1");
    cluster.define("ComputeDomain", "resource.nvidia.com", "v1beta1");
}

fn a_healthy_cluster_passes_and_is_left_clean(cluster: &Cluster) {
    let run = expect(cluster.fabprov(ALL, &[]), 0, &[]);
    let largest = &run["measurements"][1];
    assert_eq!(
        [&largest["metric"], &largest["settings"]["ranks"]],
        [&json!("fleet_all_reduce"), &json!(32)]
    );
    assert_eq!(jobs(cluster), "");
    let rendered = expect(cluster.fabprov(ALL, &["--render"]), 0, &[]);
    assert!(rendered["job"].as_str().unwrap().contains("h100-80gb-sxm-ib-cloud-hypervisor.xml"));
}

fn gb200_gets_a_compute_domain_and_keep_keeps_both(cluster: &Cluster) {
    let inventory = "profile = 'crusoe-gb200'\n[kubernetes]\nnodes = 2\n[suites.nccl-tests]\nfloors.pair_all_reduce = 400";
    let run = expect(cluster.fabprov(inventory, &["--keep"]), 4, &["log-other-gpu", "job-left"]);
    assert_eq!(jobs(cluster).lines().count(), 2);
    let fix = run["findings"][1]["fix"].as_str().unwrap();
    cluster.kubectl(&fix.strip_prefix("run `kubectl ").unwrap().replace(['`', '\''], ""));
    assert_eq!(jobs(cluster), "");
}

fn one_slow_node_among_four_is_named(cluster: &Cluster) {
    cluster.kubectl("label node gpu3 fault=slow");
    expect(
        cluster.fabprov("[kubernetes]\nnodes = 4", &[]),
        1,
        &["nccl-node-slow gpu3", "nccl-slow"],
    );
    cluster.kubectl("label node gpu3 --overwrite fault=crash");
    expect(cluster.fabprov(ALL, &[]), 1, &["test-cuda-error"]);
    cluster.kubectl("label node gpu3 fault-");
    assert_eq!(jobs(cluster), "");
}

fn two_models_of_gpu_are_not_judged_as_one(cluster: &Cluster) {
    let relabel = "label node gpu1 --overwrite nvidia.com/gpu.product=NVIDIA";
    cluster.kubectl(&format!("{relabel}-A100-SXM4-80GB"));
    expect(cluster.fabprov("[kubernetes]\nnodes = 2", &[]), 4, &["unsupported"]);
    cluster.kubectl(&format!("{relabel}-H100-80GB-HBM3"));
}

fn a_job_that_cannot_start_is_explained(cluster: &Cluster) {
    let patient = PAIR.replace("1s", "3s");
    let run = expect(
        cluster.fabprov(&format!("{patient}memory = '9Ti'"), &[]),
        4,
        &["pod-unschedulable"],
    );
    assert!(run["findings"][0]["evidence"].as_str().unwrap().contains("Insufficient memory"));
    let missing = "[kubernetes]\nnodes = 'gpu4'\npatience = '3s'\nimage = 'missing'";
    expect(cluster.fabprov(missing, &[]), 4, &["image-not-pulled gpu4"]);
    cluster.kubectl("create namespace unwatched");
    expect(
        cluster.fabprov(&format!("{PAIR}namespace = 'unwatched'"), &[]),
        4,
        &["no-mpi-operator"],
    );
    assert_eq!(jobs(cluster), "");
}

fn a_deadline_or_ctrl_c_deletes_only_our_job(cluster: &Cluster) {
    cluster.kubectl("label node gpu1 fault=hang");
    let theirs = expect(cluster.fabprov("[kubernetes]\nnodes = 'gpu4'", &["--render"]), 0, &[]);
    cluster.feed("create -f -", theirs["job"].as_str().unwrap());
    let pair = "[kubernetes]\nnodes = 'gpu[1-2]'\n";
    let hasty = format!("{pair}[suites.nccl-tests]\ndeadline = '1s'\nstart_timeout = '2m'");
    expect(cluster.fabprov(&hasty, &["--keep"]), 1, &["test-timed-out"]);
    let fabprov = cluster.fabprov(pair, &[]);
    wait_until("the job exists", || jobs(cluster).lines().count() == 2);
    kill(nix::unistd::Pid::from_raw(fabprov.id() as i32), Signal::SIGINT).unwrap();
    expect(fabprov, 4, &["interrupted"]);
    assert_eq!(jobs(cluster), "mpijob.kubeflow.org/fabprov-nccl\n");
    cluster.kubectl("delete mpijob fabprov-nccl");
    cluster.kubectl("label node gpu1 fault-");
}

fn a_user_who_may_not_list_nodes_can_still_test(cluster: &Cluster) {
    cluster.kubectl(
        "create role tester --verb=get,list,create,delete --resource=mpijobs,pods,pods/log",
    );
    cluster.kubectl("create rolebinding tester --role=tester --user=user");
    let inventory = "[kubernetes]\ncontext = 'user'\nnodes = 2";
    expect(cluster.fabprov(inventory, &[]), 4, &["scheduler-error"]);
    expect(cluster.fabprov(inventory, &["--profile", "h100"]), 0, &["scheduler-error"]);
}

fn nodes_that_lack_devices_are_named(cluster: &Cluster, kubelet: u16) {
    cluster.feed(
        "create -f -",
        &format!("{}{}", node("gpu5", 7, 8, kubelet), node("gpu6", 8, 0, kubelet)),
    );
    cluster.kubectl("cordon gpu4");
    let found = ["node-short-of-gpus gpu5", "node-short-of-rdma gpu6", "node-unavailable gpu4"];
    let run = expect(cluster.fabprov(ALL, &[]), 1, &found);
    assert_eq!(run["measurements"][0]["settings"]["ranks"], 24);

    // One that has lost all its GPUs, and their labels, is still of the GPU nodes' type.
    let mut bare = node("gpu7", 0, 8, kubelet);
    bare["metadata"]["labels"] = json!({"kubernetes.io/hostname": "gpu7"});
    (bare["status"]["capacity"], bare["status"]["allocatable"]) = (json!({}), json!({}));
    cluster.feed("create -f -", &bare.to_string());
    cluster.kubectl("delete nodes gpu4 gpu5 gpu6");
    cluster.kubectl("label nodes --all node.kubernetes.io/instance-type=large");
    expect(cluster.fabprov(ALL, &[]), 1, &["node-short-of-gpus gpu7"]);

    let found = ["node-unavailable gpu9", "too-few-nodes"];
    expect(cluster.fabprov("[kubernetes]\nnodes = 'gpu9'", &[]), 4, &found);
}

fn values_stay_text(cluster: &Cluster) {
    let text = "a: 'b' \"c\" #d {{ e }} \\ $(HOME)\n- é";
    let inventory = format!(
        "profile = 'h200'\n[kubernetes]\nnodes = 2\nimage = 'no'\nnode_selector.on = '1.0'\n\
         [suites.nccl-tests]\nenv.NOTE = {}",
        json!(text)
    );
    let rendered = expect(cluster.fabprov(&inventory, &["--render"]), 0, &[]);
    let stored =
        cluster.feed("create --dry-run=server -o json -f -", rendered["job"].as_str().unwrap());
    let job: Value = serde_json::from_str(&stored).unwrap();
    let pod = &job["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"];
    assert_eq!([&pod["containers"][0]["image"], &pod["nodeSelector"]["on"]], ["no", "1.0"]);
    let escaped = json!(format!("NOTE={}", text.replace('$', "$$")));
    assert!(pod["containers"][0]["command"].as_array().unwrap().contains(&escaped), "{pod}");
}
