"""The manifests, before a real API server. It has no nodes, so no pod runs."""

import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack

import pytest
from deploy.tools import DEPLOY, ROLES, STATEFUL, needs, run
from harness import wait_for

from mullzero.cli.arguments import parse
from mullzero.config import load_config

pytestmark = needs("etcd", "kube-apiserver", "kubectl", "openssl")

MANIFESTS = DEPLOY / "kubernetes"


def free_ports(count):
    with ExitStack() as sockets:
        taken = [
            sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in taken]


def control_plane(port, client_port, peer_port):
    store, peers = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    etcd = f"""etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls={peers} --initial-advertise-peer-urls={peers}
        --initial-cluster=default={peers}"""
    server = f"""kube-apiserver --etcd-servers={store} --secure-port={port} --cert-dir=.
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --token-auth-file=tokens.csv --service-account-issuer=test
        --service-account-key-file=key.pem --service-account-signing-key-file=key.pem"""
    return etcd.split(), server.split()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("cluster"), free_ports(3)
    (folder / "tokens.csv").write_text("test,admin,1,system:masters\n")
    (folder / "kubeconfig").touch()
    run("openssl", "genrsa", "-out", folder / "key.pem", "2048")
    command = f"""kubectl --server=https://127.0.0.1:{ports[0]} --token=test --namespace=mullzero
        --certificate-authority=apiserver.crt --kubeconfig=kubeconfig --cache-dir=cache"""

    def kubectl(*words, check=True):
        return run(*command.split(), *words, check=check, cwd=folder)

    with ExitStack() as cleanup, (folder / "log").open("wb") as log:
        for words in control_plane(*ports):
            process = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
            cleanup.enter_context(process)
            cleanup.callback(process.kill)
        wait_for(
            lambda: process.poll() or not kubectl("get", "--raw=/readyz", check=False).returncode
        )
        assert process.poll() is None, (folder / "log").read_text()
        kubectl("create", "namespace", "mullzero")
        kubectl("label", "namespace", "mullzero", "pod-security.kubernetes.io/warn=restricted")
        yield kubectl


def apply(kubectl, name):
    """The pod of each role. An unknown field or a breach of Pod Security is an error."""
    kubectl("apply", "--kustomize", MANIFESTS / name, "--validate=strict", "--warnings-as-errors")
    templates = [each["spec"]["template"] for each in get(kubectl, "deployments")["items"]]
    return {each["metadata"]["labels"]["app.kubernetes.io/component"]: each for each in templates}


@pytest.fixture(scope="module")
def variants(kubectl):
    return {name: apply(kubectl, name) for name in ("gpu", "base")}


def get(kubectl, what):
    return json.loads(kubectl("get", what, "--output=json").stdout)


@pytest.mark.parametrize(("name", "on_gpus"), [("gpu", {"learner", "reanalyzer"}), ("base", set())])
def test_each_pod_serves_its_role(variants, name, on_gpus):
    pods = variants[name]
    assert pods.keys() == set(ROLES)
    for role, pod in pods.items():
        (container,) = pod["spec"]["containers"]
        words = [*container["command"], *container["args"]]
        arguments = parse(words[words.index("mullzero") + 1 :])
        assert arguments.service == role
        assert words[0] == "linger"
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert variables == {"MULLZERO_DEPLOYMENT": "kubernetes", "MULLZERO_SOURCE": "run.yaml"}
        assert container["imagePullPolicy"] == "Always"
        assert container["image"] == ("mullzero:cuda" if on_gpus else "mullzero:cpu")
        has_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
        assert has_gpu == (arguments.device == "cuda") == (role in on_gpus)
        mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
        assert str(arguments.token_file.parent) in mounts
        assert (str(arguments.run_dir) in mounts) == (role in STATEFUL)
        secrets = ["mullzero-env", *["mullzero-store"] * (role in STATEFUL)]
        optional = [{"secretRef": {"name": name, "optional": True}} for name in secrets]
        assert container["envFrom"] == optional


def test_the_base_fits_a_node_of_two_cores(variants):
    containers = [pod["spec"]["containers"][0] for pod in variants["base"].values()]
    assert sum(int(each["resources"]["requests"]["cpu"].rstrip("m")) for each in containers) < 2000


@pytest.mark.parametrize("mark", ["finished", "gave-up"])
def test_no_probe_restarts_a_service_that_idles(variants, mark, tmp_path):
    (tmp_path / mark).touch()
    (container,) = variants["base"]["param_server"]["spec"]["containers"]
    environment = {"PATH": f"{DEPLOY / 'bin'}:{os.defpath}", "TMPDIR": str(tmp_path)}
    for probe in ("startupProbe", "livenessProbe"):
        command = container[probe]["exec"]["command"]
        run(*(word.replace("/tmp", str(tmp_path)) for word in command), env=environment)
    assert "grpc" not in container["readinessProbe"], "It would fail under TLS."


def test_the_name_that_workers_join_selects_the_parameter_server(kubectl, variants):
    pods = variants["base"]
    selector = get(kubectl, "service/param-server")["spec"]["selector"].items()
    chosen = [role for role, pod in pods.items() if selector <= pod["metadata"]["labels"].items()]
    assert chosen == ["param_server"]
    assert "--join=param-server:7070" in pods["actor"]["spec"]["containers"][0]["command"]


def test_scaling_outlasts_the_next_apply(kubectl, variants):
    kubectl("scale", "deployment/reanalyzer", "--replicas=4")
    apply(kubectl, "base")
    assert get(kubectl, "deployment/reanalyzer")["spec"]["replicas"] == 4


def test_the_remedy_that_linger_prints_restarts_every_service(kubectl, variants):
    (remedy,) = re.findall(r'"kubectl (.*)"', (DEPLOY / "bin/linger").read_text())
    assert kubectl(*remedy.split()).stdout.count("restarted") == len(ROLES)


def test_the_optional_agent_joins_the_run_and_admits_its_clients(kubectl, tmp_path):
    file = shutil.copytree(MANIFESTS / "base", tmp_path / "base") / "kustomization.yaml"
    file.write_text(file.read_text().replace("# - agent.yaml", "- agent.yaml"))
    words = "--dry-run=server", "--validate=strict", "--warnings-as-errors", "--output=json"
    items = json.loads(kubectl("apply", "--kustomize", file.parent, *words).stdout)["items"]
    specs = {each["kind"]: each["spec"] for each in items if each["metadata"]["name"] == "agent"}
    pod = specs["Deployment"]["template"]
    (container,) = pod["spec"]["containers"]
    arguments = parse([*container["command"][2:], *container["args"]])
    assert (arguments.service, arguments.join) == ("agent", "param-server:7070")
    assert specs["Deployment"]["strategy"]["type"] == "RollingUpdate"
    assert specs["Service"]["selector"].items() <= pod["metadata"]["labels"].items()
    ((clients,),) = (rule["from"] for rule in specs["NetworkPolicy"]["ingress"])
    assert clients["podSelector"].keys() == {"matchExpressions"}


def test_the_runs_config_loads():
    assert load_config(MANIFESTS / "base/run.yaml").env.id == "CartPole-v1"
