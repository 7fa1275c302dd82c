import itertools

import numpy as np
import pytest
import torch
from models.cases import GRID, make_trainer, random_batch
from torch.nn.functional import pad

from mullzero.training.augmentation import DRAWS, augment


def noise(rows):
    return torch.randn(rows, DRAWS, generator=torch.Generator().manual_seed(0))


def test_each_row_is_a_crop_of_the_padded_image_and_every_crop_occurs():
    image = torch.arange(2 * 5 * 7, dtype=torch.uint8).view(1, 2, 5, 7)
    padded = pad(image.float(), (2, 2, 2, 2), mode="replicate")[0]
    crops = [padded[:, y : y + 5, x : x + 7] for y, x in itertools.product(range(5), repeat=2)]
    found = augment(image.expand(400, -1, -1, -1), 2, 0, noise(400))
    assert torch.equal(found.unique(dim=0), torch.stack(crops).unique(dim=0))


def test_brightness_is_a_clipped_normal():
    gain = augment(torch.ones(5000, 1, 1, 1), 0, 0.05, noise(5000))
    assert (gain.min().item(), gain.max().item()) == pytest.approx((0.9, 1.1))
    assert gain.std().item() == pytest.approx(0.048, abs=0.002)


def test_a_sample_gets_one_draw_for_its_input_and_another_for_all_its_targets():
    trainer = make_trainer(GRID, loss={"augmentation": True})
    seen = []
    trainer.network.inputs.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    frames, targets, weight = random_batch(GRID, batch=4, unroll=3)
    trainer.backward(np.repeat(frames[:, :1], 5, axis=1), targets, weight)
    inputs, later = seen[0], seen[1].unflatten(0, (3, 4))
    assert torch.equal(inputs[:, :2], inputs[:, 2:])
    assert torch.equal(later, later[:1].expand_as(later))
    assert not any(map(torch.equal, inputs, later[0]))


def seen_by_the_encoder(spec, model, frames):
    """The scaled inputs, and those of the later steps, once `frames[0]` is the usual sight."""
    trainer, seen = make_trainer(spec, model, {"augmentation": True}), []
    inputs = trainer.network.inputs
    inputs.merge(inputs.moments(torch.tensor(frames[:1, :2]).flatten(1, 2)))
    inputs.register_forward_hook(lambda *call: seen.append(call[-1]))
    trainer.backward(frames, *random_batch(spec, batch=len(frames), unroll=3)[1:])
    return seen[0], seen[1].unflatten(0, (3, -1)), trainer


def test_a_learned_background_is_not_shifted_and_is_learned_from_frames_as_they_were():
    scene = random_batch(GRID)[0][:1, :1]
    model = {"image_state": "vector"}
    inputs, later, trainer = seen_by_the_encoder(GRID, model, np.tile(scene, (4, 5, 1, 1, 1)))
    assert max(inputs.abs().max(), later.abs().max()) < 1e-4
    trainer.step()
    assert trainer.network.inputs.variance.max() < 1e-12


def test_states_that_are_compared_by_distance_share_their_draw():
    frames = np.repeat(random_batch(GRID, batch=4)[0][:, :1], 5, axis=1)
    inputs, later, _ = seen_by_the_encoder(
        GRID, {"image_state": "vector", "state_norm": "layer", "consistency": "direct"}, frames
    )
    assert inputs[1:].abs().mean() > 0.1
    assert torch.equal(later, inputs.expand_as(later))
