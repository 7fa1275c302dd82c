"""Imports point one way."""

import ast
import importlib.util
import subprocess
import sys

import pytest
from harness import ROOT


def imports_of(folder, package):
    """Pairs of a module under `folder` and a name that it imports, anywhere in its code."""
    pairs = set()
    for path in (ROOT / folder).rglob("*.py"):
        module = ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                pairs |= {(module, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                source = importlib.util.resolve_name(relative, module.rpartition(".")[0])
                pairs |= {(module, f"{source}.{alias.name}") for alias in node.names}
    assert pairs
    return pairs


def service_of(name):
    return name.split(".")[2] if name.startswith("mullzero.services.") else None


def test_the_library_imports_no_service():
    pairs = imports_of("src/mullzero", "mullzero")
    assert not {pair for pair in pairs if pair[1].startswith("mullzero.services")}


def test_no_service_but_the_launcher_imports_another():
    crossings = {
        service_of(module)
        for module, name in imports_of("services", "mullzero.services")
        if service_of(name) not in (None, service_of(module))
    }
    assert crossings == {"launcher"}


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("mullzero.cli", {"numpy", "pydantic", "grpc", "torch"}),
        ("mullzero.services.replay.service, mullzero.services.param_server.service", {"torch"}),
        ("mullzero.services.launcher.launch, mullzero.targets", {"torch"}),
        ("mullzero.search, mullzero.targets, mullzero.training", {"grpc", "gymnasium"}),
    ],
)
def test_light_parts_stay_light(modules, absent):
    program = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", program], text=True).split()
    assert not absent.intersection(loaded)
