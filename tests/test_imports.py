"""What must start quickly, or run without torch, loads nothing heavy."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("mullzero.cli", {"numpy", "pydantic", "grpc", "torch"}),
        ("mullzero.services.replay.service, mullzero.services.param_server.service", {"torch"}),
        ("mullzero.services.launcher.launch, mullzero.api", {"torch"}),
        ("mullzero.cli.report, mullzero.cli.plot", {"torch", "scipy.stats"}),
        ("mullzero.search, mullzero.algorithm.targets, mullzero.training", {"grpc", "gymnasium"}),
    ],
)
def test_light_parts_stay_light(modules, absent):
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    assert not absent.intersection(loaded)
