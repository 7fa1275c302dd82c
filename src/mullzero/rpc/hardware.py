"""A service that computes takes its part of the machine."""

from functools import partial

import torch

from mullzero.config import Config
from mullzero.models.placement import service_device, useful_threads
from mullzero.spec import EnvSpec
from mullzero.telemetry import Meter
from mullzero.telemetry.gpus import Gpus


def take_hardware(config: Config, spec: EnvSpec, meter: Meter, number: int = 0) -> Config:
    """Call it on the thread that will compute. Returns the config that the service is to use."""
    service = getattr(config, meter.role)
    if (device := service_device(config, spec, service)).type == "cpu":
        if (threads := torch.get_num_threads()) > 1:
            torch.set_num_threads(min(threads, useful_threads(config, spec, service)))
        return config
    torch.set_num_threads(1)
    gpus, index = Gpus.visible(), device.index
    if meter.role == "reanalyzer" and service.device == "auto":
        # The learner's look idle until it starts. Those who start together differ in number.
        idle = [each for each in gpus.idle() if each >= config.learner.replicas] or [index]
        index = idle[number % len(idle)]
        service = service.model_copy(update={"device": f"cuda:{index}"})
    torch.cuda.set_device(index)
    meter.watch_gpu(gpus.uuids[index], partial(gpus.metrics, index))
    return config.model_copy(update={meter.role: service})
