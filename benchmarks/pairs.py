"""Encoding MinAtar's frames from their lit cells alone, against doing so by matrix products."""

from functools import partial

import numpy as np
import torch
from products import CPU, least_seconds
from rig import row
from torch import Tensor

from mullzero.envs import Translator, describe
from mullzero.envs.families.minatar import MinAtar
from mullzero.experiments.suites import SUITES
from mullzero.models import build_network
from mullzero.runs.completing import training_config
from mullzero.speedups import search_model
from mullzero.speedups.kernels import use_sparse_pairs

FRAMES = 256


def measure() -> list[dict]:
    torch.set_num_threads(1)
    rows = []
    for game, task in SUITES["minatar"].tasks.items():
        config = training_config(task.env_id)
        spec = describe(config.env)
        frames = _played(MinAtar(config.env), Translator(spec))
        plain, learners, planners = (
            build_network(spec, config.model, device=CPU, seed=0) for _ in range(3)
        )
        use_sparse_pairs(learners)
        encoders = plain.encode, learners.encode, search_model(planners, torch.float32, CPU).latent
        with torch.inference_mode():
            dense, *sparse = least_seconds([partial(each, frames) for each in encoders], repeats=30)
        for whose, seconds in zip(("learner", "search"), sparse, strict=True):
            rows.append(row(f"{game}: the {whose}'s encoder", dense / seconds, "× as fast"))
    return rows


def _played(game: MinAtar, translator: Translator) -> Tensor:
    rng, grids = np.random.default_rng(0), [game.reset(seed=0)[0]]
    while len(grids) < FRAMES:
        grid, _, is_over, *_ = game.step(rng.integers(game.action_space.n))
        grids.append(game.reset()[0] if is_over else grid)
    return torch.from_numpy(translator.frames(grids))
