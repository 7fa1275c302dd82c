"""A plugin with which .ci/run lists the tests that skip, and later insists that they run."""

import re
from pathlib import Path

import pytest

BEYOND_CI = re.compile("CUDA|GPU|Docker engine|namespaces")
"""No package can supply these, so a skip whose reason names one is accepted."""


def pytest_addoption(parser):
    parser.addoption("--list-skips", type=Path, help="write their ids there, for `pytest @FILE`")
    parser.addoption("--no-skips", action="store_true", help="fail if a test skips")


def avoidable_skips(config):
    reports = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return [report.nodeid for report in reports if not BEYOND_CI.search(report.longrepr[2])]


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workerinput"):  # xdist's controller sees the reports of all its workers
        return
    skipped = avoidable_skips(config)
    if config.option.list_skips:
        config.option.list_skips.write_text("".join(f"{test}\n" for test in skipped))
    if config.option.no_skips and skipped:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if config.option.no_skips:
        for test in avoidable_skips(config):
            terminalreporter.line(f"{test} skipped, but here it must run.", red=True)
