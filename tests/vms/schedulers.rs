//! `make test-real`: nodes without SSH and draining, with real kubelets and real Slurm, on two VMs with
//! Soft-RoCE.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::SOFT_ROCE;
use crate::lab::{Lab, Run};

const REAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real");
const KUBERNETES: &str = "kubernetes.agent_image = 'lab.example/busybox:1'";

#[track_caller]
fn data_moved_both_ways(run: Run) {
    let found = run.expect_code(0).json();
    let writes = found["measurements"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["metric"] == "rdma_write_host");
    let senders: Vec<_> =
        writes.inspect(|it| println!("{it}")).map(|it| &it["subject"]["from"]["host"]).collect();
    assert_eq!(senders, ["node1", "node2"]);
}

#[test]
#[ignore = "run by `make test-real`"]
fn rdma_runs_through_srun() {
    let Some(lab) = Lab::vms(2) else { return };
    lab.on_each_host(|host| host.add_soft_roce());
    lab.start_slurm(2);
    lab.inventory_without_hosts(&format!("slurm.login = '192.0.2.2'\n{SOFT_ROCE}"));
    data_moved_both_ways(lab.fabprov(&["validate", "--suite", "rdma", "--json"]));
    lab.host(2).wait_until("! squeue -h | grep .");
}

/// It ends when its stdin is dropped.
fn start_kubernetes(lab: &Lab) -> Child {
    let parts = Run::from(Command::new(format!("{REAL}/fetch-kubernetes")).output().unwrap());
    let parts = parts.expect_code(0).stdout.trim().to_owned();
    lab.sh(&format!("ln -s {parts}/conda/bin bin"));
    let mut plane = lab.program(&format!("{REAL}/control-plane"));
    let mut plane = plane.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(
        BufReader::new(plane.stdout.take().unwrap()).lines().next().is_some(),
        "no control plane"
    );
    let url = lab.serve_folder("kubernetes", format!("{parts}/served"));
    lab.on_each_host(|host| {
        host.add_soft_roce();
        host.write("/etc/kubeconfig", lab.sh("cat .kube/config"));
        host.write("/join", include_str!("../real/join-kubernetes"));
        host.sh(&format!("bash /join {url} {}", host.address));
    });
    lab.sh("for node in node1 node2; do kubectl wait --for=create --timeout=5m node/$node; done
        kubectl wait --for=condition=Ready --timeout=5m node --all");
    plane
}

fn no_pod_of_ours_is_left(lab: &Lab) {
    lab.sh(
        "for _ in $(seq 90); do kubectl get pods | grep fabprov || exit 0; sleep 1; done; false",
    );
}

fn nodes_are_reached_through_kubectl(lab: &Lab) {
    lab.inventory_without_hosts(&format!("{KUBERNETES}\nkubernetes.context = 'user'"));
    let refused = lab.fabprov(&["exec", "--", "true"]).expect_code(2);
    assert!(
        refused.stderr.contains("may not: list nodes")
            && refused.stderr.contains("create pods/exec"),
        "{refused}"
    );

    lab.inventory_without_hosts(&format!("{KUBERNETES}\n{SOFT_ROCE}"));
    let health =
        lab.fabprov(&["validate", "--suite", "health"]).expect_code(4).says(&["no-gpu", " passed"]);
    assert!(!health.stdout.contains("FAIL"), "{health}");
    data_moved_both_ways(lab.fabprov(&["validate", "--suite", "rdma", "--json"]));
    let is_running = || lab.host(1).try_sh("pgrep -fx 'sleep 999'").status.success();
    lab.kill_fabprov_when(&["exec", "--limit", "node1", "--", "sleep", "999"], is_running);
    no_pod_of_ours_is_left(lab);
    assert!(!is_running());
}

fn start_a_service_with_no_room_in_its_budget(lab: &Lab) {
    let (labels, container) =
        (json!({"app": "web"}), json!({"name": "web", "image": "lab.example/busybox:1"}));
    let pod = json!({
        "hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [container],
        "nodeSelector": {"kubernetes.io/hostname": "node1"},
    });
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let set = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": "web"}, "spec": spec});
    lab.write("web.json", set.to_string());
    lab.sh(
        "kubectl create -f web.json; kubectl create pdb web --selector app=web --min-available 1
        kubectl wait --for=jsonpath={.status.currentHealthy}=1 --timeout=3m pdb/web",
    );
}

fn a_budget_is_kept_and_the_nodes_are_validated_and_returned(lab: &Lab) {
    start_a_service_with_no_room_in_its_budget(lab);
    let rollout =
        "drain = { with = 'kubernetes', most = 2 }\nrollout = { canary = 2, wait_for_idle = '3s' }";
    lab.playbook_with(
        &format!("validate = ['rdma']\n{rollout}\n{SOFT_ROCE}"),
        "tasks.step = { disruptive = true, become = true, file.path = '/etc/step' }
        tasks.reboot = { on_change = 'step', reboot = {} }",
    );
    let web = || lab.sh("kubectl get pods -l app=web -o name");
    let cordoned = || lab.sh("kubectl get nodes --field-selector spec.unschedulable=true -o name");
    let first = web();
    lab.fabprov(&["apply", "--limit", "node1", "--no-validate"])
        .expect_code(4)
        .says(&["disruption budget"]);
    assert_eq!((web(), cordoned()), (first.clone(), String::new()));

    // fabprov's mark is left from a cordon that was lifted by hand. The new cordon is not fabprov's.
    lab.sh("kubectl annotate node node2 fabprov/reason=maintenance; kubectl cordon node2
        kubectl patch pdb web --type merge -p '{\"spec\": {\"minAvailable\": 0}}'");
    lab.edit_inventory("'3s'", "'5m'");
    let run = lab.fabprov(&["apply"]).expect_code(0);
    println!("{}", run.says(&["Returned to service: node1", "left so: node2", "Good: node[1-2]"]));
    assert!(!web().contains(&first) && cordoned() == "node/node2\n");
    lab.on_each_host(|host| assert_eq!(host.boots(), 2));
}

#[test]
#[ignore = "run by `make test-real`"]
fn real_kubelets_carry_the_agent_and_are_drained() {
    let Some(lab) = Lab::vms(2) else { return };
    let mut plane = start_kubernetes(&lab);
    nodes_are_reached_through_kubectl(&lab);
    a_budget_is_kept_and_the_nodes_are_validated_and_returned(&lab);
    plane.wait().unwrap();
}
