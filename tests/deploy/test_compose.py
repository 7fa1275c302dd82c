"""What Compose itself makes of the files."""

import pytest
from deploy.tools import ROLES, compose_services, needs

pytestmark = needs("docker-compose")

GPU = "docker-compose.gpu.yml"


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


def test_every_service_is_checked_and_restarts_only_on_failure(services):
    assert services.keys() == {*ROLES, "prometheus", "grafana"}
    for service in services.values():
        assert service["healthcheck"]["test"]
        assert service["restart"] == "on-failure"


@pytest.mark.parametrize("overrides", [(), (GPU,)])
def test_one_build_makes_the_image_of_every_role(overrides):
    services = compose_services(*overrides, MULLZERO_EXTRAS="atari,dmc")
    (built,) = (service for service in services.values() if "build" in service)
    assert built["build"]["args"]["EXTRAS"] == "atari,dmc"
    images = {(services[role]["image"], services[role]["pull_policy"]) for role in ROLES}
    assert images == {(built["image"], "never")}


def test_the_gpu_override_changes_only_the_learner_and_reanalyzers(services):
    on_gpus = compose_services(GPU)
    for role in ROLES:
        before, after = services[role], on_gpus[role]
        assert after["image"] != before["image"]
        assert after["command"] == before["command"]
        if role in ("learner", "reanalyzer"):
            assert after["entrypoint"] == ["take-gpu", *before["entrypoint"]]
            assert (
                "gpu" in after["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"]
            )
        else:
            assert (after["entrypoint"], after.get("deploy")) == (before["entrypoint"], None)
