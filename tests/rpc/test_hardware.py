"""What a service takes of a machine. The GPUs are a stand-in for NVIDIA's driver."""

import os
from types import SimpleNamespace

import prometheus_client
import psutil
import pynvml
import pytest
import torch

from mullzero.config import load_config
from mullzero.rpc.collective import bind_nccl
from mullzero.rpc.hardware import take_hardware
from mullzero.spec import EnvSpec
from mullzero.telemetry import Meter

VECTOR = EnvSpec(frame_shape=(24,), action_size=6)


@pytest.mark.parametrize(
    ("preset", "role", "given", "taken"),
    [
        ("cartpole", "learner", 7, 1),
        ("cartpole", "reanalyzer", 7, 1),
        ("dmc", "actor", 7, 1),
        ("dmc", "learner", 7, 7),
        ("dmc", "reanalyzer", 2, 2),
    ],
)
def test_a_service_keeps_only_the_threads_that_help(monkeypatch, preset, role, given, taken):
    threads = [given]
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    config = load_config(preset, [f"{role}.device=cpu"])
    assert take_hardware(config, VECTOR, Meter(role)) == config
    assert threads[-1] == taken


@pytest.fixture
def percent_busy(monkeypatch):
    """Of four GPUs. The driver tells nothing of one whose entry is missing."""
    busy = {0: 37, 1: 0, 2: 0, 3: 90}

    def utilization(number):
        if number not in busy:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return SimpleNamespace(gpu=busy[number])

    for module, name, stand_in in [
        (torch.cuda, "device_count", lambda: 4),
        (torch.cuda, "set_device", lambda _: None),
        (torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid=index)),
        (pynvml, "nvmlInit", lambda: None),
        (pynvml, "nvmlDeviceGetHandleByUUID", lambda uuid: int(uuid.removeprefix("GPU-"))),
        (pynvml, "nvmlDeviceGetIndex", int),
        (pynvml, "nvmlDeviceGetUtilizationRates", utilization),
        (pynvml, "nvmlDeviceGetMemoryInfo", lambda _: SimpleNamespace(free=99, total=100)),
    ]:
        monkeypatch.setattr(module, name, stand_in)
    return busy


def test_a_service_reports_how_busy_its_gpu_is_now(percent_busy):
    take_hardware(load_config("dmc"), VECTOR, meter := Meter("learner"))
    metrics = {"gpu_number": 0, "gpu_busy_ratio": 0.37, "gpu_free_bytes": 99, "idle_gpus": 2}
    assert meter.snapshot() == metrics
    percent_busy[0] = 50
    page = prometheus_client.generate_latest(meter.registry).decode()
    assert 'mullzero_gpu_busy_ratio{gpu="GPU-0",role="learner"} 0.5' in page
    del percent_busy[0]
    assert meter.snapshot() == {}


def test_a_reanalyzer_takes_an_idle_gpu_unless_one_is_named(percent_busy):
    def device(*overrides, number=0):
        config = load_config("dmc", overrides)
        return take_hardware(config, VECTOR, Meter("reanalyzer"), number).reanalyzer.device

    assert [device(number=number) for number in range(3)] == ["cuda:1", "cuda:2", "cuda:1"]
    assert device("reanalyzer.device=cuda:3") == "cuda:3"
    percent_busy |= {1: 50, 2: 50}
    assert device() == "cuda:0"


@pytest.mark.parametrize(
    ("host", "interfaces"), [("127.0.0.1", "=lo"), ("10.0.0.2", "=eth1"), ("0.0.0.0", "^lo,docker")]
)
def test_nccl_listens_on_loopback_only_if_its_service_does(monkeypatch, host, interfaces):
    addresses = {"lo": "127.0.0.1", "eth0": "10.0.0.1", "eth1": "10.0.0.2"}
    cards = {name: [SimpleNamespace(address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: cards)
    monkeypatch.setattr(os, "environ", {})
    bind_nccl(host)
    assert os.environ == {"NCCL_SOCKET_IFNAME": interfaces}
