"""What Compose itself makes of the files."""

import pytest
from deploy.image import instructions
from deploy.tools import ROLES, STATEFUL, compose_services, needs, seconds

pytestmark = needs("docker-compose")

GPU, STORE = "docker-compose.gpu.yml", "docker-compose.store.yml"


@pytest.fixture(scope="module")
def services():
    return compose_services()


def test_only_the_monitors_are_published_and_only_on_loopback(services):
    ports = {
        (name, port["host_ip"], port["published"])
        for name, service in services.items()
        for port in service.get("ports", ())
    }
    assert ports == {("prometheus", "127.0.0.1", "9090"), ("grafana", "127.0.0.1", "3000")}


def test_the_agent_is_optional_and_its_replicas_get_free_ports_on_loopback(services):
    agent = compose_services(COMPOSE_PROFILES="agent")["agent"]
    assert "agent" not in services
    assert [(port["host_ip"], port.get("published")) for port in agent["ports"]] == [
        ("127.0.0.1", None)
    ]
    assert agent["entrypoint"] == services["evaluator"]["entrypoint"]


def test_every_service_is_checked_and_outlasts_a_reboot(services):
    assert services.keys() == {*ROLES, "prometheus", "grafana"}
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert service["restart"] == "unless-stopped"


def test_a_check_that_waits_ends_before_the_engine_ends_it(services):
    check = services["param_server"]["healthcheck"]
    assert int(check["test"][-1]) + 10 < seconds(check["timeout"])


@pytest.mark.parametrize("variable", ["SOURCE", "OVERRIDES", "STORE_URL"])
def test_another_config_replaces_the_workers_that_idle(services, variable):
    changed = compose_services(**{f"MULLZERO_{variable}": "another"})
    assert {name for name in services if changed[name] != services[name]} == set(ROLES)


@pytest.mark.parametrize("overrides", [(), (GPU,)])
def test_the_stores_credentials_reach_only_the_services_with_a_state(overrides):
    given = {"MULLZERO_STORE_URL": "s3://bucket/run", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    services = compose_services(*overrides, **given)
    assert {name for name in services if "hunter2" in str(services[name])} == set(STATEFUL)
    variables = services["param_server"]["environment"]
    assert given.items() <= variables.items()
    assert variables.get("AWS_ENDPOINT_URL") is None, "An empty one would be taken for an address."


@pytest.mark.parametrize("overrides", [(), (GPU,)])
def test_one_build_makes_the_image_of_every_role(overrides):
    given = {"MULLZERO_EXTRAS": "atari,dmc", "MULLZERO_TORCH_INDEX": "t", "PIP_INDEX_URL": "p"}
    services = compose_services(*overrides, **given)
    (built,) = (service for service in services.values() if "build" in service)
    arguments = built["build"]["args"]
    assert [arguments[name.removeprefix("MULLZERO_")] for name in given] == [*given.values()]
    declared = {words[1].partition("=")[0] for words in instructions() if words[0] == "ARG"}
    assert arguments.keys() <= declared
    images = {(services[role]["image"], services[role]["pull_policy"]) for role in ROLES}
    assert images == {(built["image"], "never")}


def test_the_gpu_override_gives_one_to_each_service_with_a_network(services):
    on_gpus = compose_services(GPU, MULLZERO_EXTRAS="atari")
    assert on_gpus["param_server"]["build"]["args"]["CUDA_EXTRA"] == "cuda"
    for role in ROLES:
        before, after = services[role], on_gpus[role]
        assert after["image"] != before["image"]
        assert after["command"] == before["command"]
        light = {"MULLZERO_GPU_USE": "light"} if role in ("actor", "evaluator") else {}
        assert after["environment"] == before["environment"] | light
        if role in ("param_server", "replay"):
            assert (after["entrypoint"], after.get("deploy")) == (before["entrypoint"], None)
        else:
            assert after["entrypoint"] == ["linger", "take-gpu", *before["entrypoint"][1:]]
            assert (
                "gpu" in after["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"]
            )


def test_a_file_of_variables_reaches_every_role(tmp_path):
    given = {"LICENCE": "a b$c", "AWS_REGION": "mine"}
    (file := tmp_path / "my run.env").write_bytes(b"# Mine\r\nLICENCE='a b$c'\r\nAWS_REGION=mine")
    services = compose_services(MULLZERO_ENV_FILE=str(file))
    assert {name for name in services if "LICENCE" in str(services[name])} == set(ROLES)
    assert all(given.items() <= services[role]["environment"].items() for role in ROLES)


def test_a_folder_of_the_hosts_holds_the_store_of_each_project(services, tmp_path):
    given = {"MULLZERO_STORE_FOLDER": str(tmp_path), "COMPOSE_PROJECT_NAME": "maze"}
    stored = compose_services(STORE, **given)
    assert stored["param_server"]["environment"]["MULLZERO_STORE_URL"] == "file:/store/maze"
    for role in ROLES:
        added = [each for each in stored[role]["volumes"] if each not in services[role]["volumes"]]
        mounts = [(each["type"], each["source"], each["target"]) for each in added]
        assert mounts == [("bind", str(tmp_path), "/store")] * (role in STATEFUL)
