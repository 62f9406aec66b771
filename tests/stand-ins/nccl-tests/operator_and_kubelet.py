"""STAND-IN for the MPI Operator and the kubelets: operator_and_kubelet.py SERVER TOKEN CERTIFICATES

It makes an MPIJob's pods from its templates, as the operator does, and starts no container. The launcher's log
is the stand-in's table for the nodes that the real scheduler chose, with the faults in their `fault` labels.
It prints the port on which it serves logs. It looks only at the namespace `default`.
"""

import copy
import http.server
import json
import ssl
import sys
import threading
import time
import urllib.error
import urllib.request

from all_reduce_perf import table

SERVER, TOKEN, CERTIFICATES = sys.argv[1:]
TRUST = ssl.create_default_context(cafile=f"{CERTIFICATES}/apiserver.crt")
JOBS, PODS = "/apis/kubeflow.org/v2beta1/namespaces/default/mpijobs", "/api/v1/namespaces/default/pods"
JOB_NAME, ROLE = "training.kubeflow.org/job-name", "training.kubeflow.org/job-role"
logs = {}


def call(method, path, body=None):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": kind}
    request = urllib.request.Request(SERVER + path, body and json.dumps(body).encode(), headers, method=method)
    with urllib.request.urlopen(request, context=TRUST) as answer:
        return json.load(answer)


class Kubelet(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        lines = logs[self.path.split("/")[3]].splitlines(keepends=True)
        self.wfile.write("".join(lines[-1:] if "tailLines" in self.path else lines).encode())

    def log_message(self, *_):
        pass


def make_pod(job, role, suffix, **more):
    name, template = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"][role]["template"]
    labels = {**template.get("metadata", {}).get("labels", {}), JOB_NAME: name, ROLE: role.lower()}
    pod = {"metadata": {"name": f"{name}-{suffix}", "labels": labels}, "spec": {**template["spec"], **more}}
    call("POST", f"{PODS}?dryRun=All&fieldValidation=Strict", pod)
    # No DRA driver is here to grant a claim.
    if pod["spec"].pop("resourceClaims", None):
        pod["spec"]["containers"][0]["resources"].pop("claims", None)
    return call("POST", PODS, pod)["metadata"]["name"]


def set_status(path, name, **status):
    call("PATCH", f"{path}/{name}/status", {"status": status})


def advance(job, pods):
    name, specs = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"]
    if not pods:
        for index in range(specs["Worker"]["replicas"]):
            make_pod(copy.deepcopy(job), "Worker", f"worker-{index}")
        return
    if f"{name}-launcher" in logs:
        return
    nodes = [pod["spec"].get("nodeName") for pod in pods]
    if "missing" in pods[0]["spec"]["containers"][0]["image"]:
        waiting = {"reason": "ImagePullBackOff", "message": "Back-off pulling image"}
        worker = {"name": "worker", "image": "", "imageID": "", "ready": False, "restartCount": 0}
        set_status(PODS, pods[0]["metadata"]["name"], containerStatuses=[{**worker, "state": {"waiting": waiting}}])
    elif all(nodes):
        command = specs["Launcher"]["template"]["spec"]["containers"][0]["command"]
        faults = [call("GET", f"/api/v1/nodes/{node}")["metadata"]["labels"].get("fault") for node in nodes]
        slots = [rank for rank in zip(nodes, faults, strict=True) for _ in range(job["spec"]["slotsPerWorker"])]
        logs[f"{name}-launcher"] = table(slots[: int(command[command.index("-np") + 1])])
        launcher = make_pod(job, "Launcher", "launcher", nodeName=nodes[0])
        ending = "Running" if "hang" in faults else "Failed" if "crash" in faults else "Succeeded"
        set_status(PODS, launcher, phase=ending)
        set_status(JOBS, name, conditions=[{"type": ending, "status": "True", "reason": f"MPIJob{ending}"}])


def reconcile():
    pods, jobs = call("GET", PODS)["items"], call("GET", JOBS)["items"]
    for pod in pods:
        if pod["metadata"]["labels"][JOB_NAME] not in [job["metadata"]["name"] for job in jobs]:
            call("DELETE", f"{PODS}/{pod['metadata']['name']}?gracePeriodSeconds=0")
    for job in jobs:
        advance(job, [pod for pod in pods if pod["metadata"]["labels"][JOB_NAME] == job["metadata"]["name"]])


kubelet, tls = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Kubelet), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(f"{CERTIFICATES}/apiserver.crt", f"{CERTIFICATES}/apiserver.key")
kubelet.socket = tls.wrap_socket(kubelet.socket, server_side=True)
threading.Thread(target=kubelet.serve_forever, daemon=True).start()
print(kubelet.server_port, flush=True)
while True:
    try:
        reconcile()
    except urllib.error.HTTPError as error:
        if error.code != 404:
            print(error.url, error.read().decode(), file=sys.stderr)
    time.sleep(0.2)
