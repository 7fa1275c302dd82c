import json

import gymnasium
import numpy as np
import pytest
from awkward_observations import Rover
from gymnasium.vector.utils import batch_space, iterate
from toys import Screen

import mullzero
from mullzero.base.seeds import draw_seed, generator

pytestmark = pytest.mark.usefixtures("empty_folder")


def play(agent, env, seed):
    observation, _ = env.reset(seed=seed)
    agent.reset()
    total, over = 0.0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        total, over = total + reward, terminated or truncated
    return total


def sights(count):
    return np.random.default_rng(0).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)


@pytest.mark.parametrize("memory", ["env.frame_stack=3", "env.history=6"])
def test_it_scores_what_eval_scores_with_stacked_frames(untrained, command, memory):
    path = untrained("cartpole", memory)
    returns = json.loads(command("eval", path, "--episodes", 6, "--json"))["returns"]
    agent, env, rng = mullzero.load_agent(path), gymnasium.make("CartPole-v1"), generator(0, "eval")
    assert [play(agent, env, draw_seed(rng)) for _ in range(6)] == returns
    assert len(set(returns)) > 1


def test_a_picture_on_another_scale_is_refused_alone_and_in_a_batch(untrained):
    agent = mullzero.load_agent(untrained("toys:Screen"))
    for shares in (sights(1)[0] / 255, sights(2) / 255):
        with pytest.raises(ValueError, match=r"observation holds floats from 0.* to .* 0 to 255"):
            agent.act(shares)


def test_it_takes_a_batch_of_named_arrays_and_replaces_flaky_readings(untrained):
    path = untrained("awkward_observations:Rover", "env.history=3", "env.replace_non_finite=0")
    alone, together = (mullzero.load_agent(path, simulations=0) for _ in range(2))
    space = batch_space(Rover.observation_space, 2)
    for _ in range(3):
        (batch := space.sample())["depth.m"][1, 4, :2] = np.inf
        expected = alone.act(list(iterate(space, batch))[1])
        np.testing.assert_allclose(together.act(batch)[1], expected, atol=1e-4)
    assert together.replaced_readings == 6


def test_an_exported_file_plays_as_its_run_does(cartpole, command):
    command("export", cartpole)
    assert command("eval", "agent.safetensors", "--json") == command("eval", cartpole, "--json")
    assert "--overwrite" in command("export", cartpole, status=2)
    command("export", cartpole, "--overwrite")


@pytest.mark.parametrize("simulations", [0, 8])
def test_masks_are_obeyed_in_the_environments_numbering(untrained, simulations):
    agent = mullzero.load_agent(untrained("toys:Counter"), simulations=simulations)
    assert agent.act([1, 10], [0, 0, 1]) == 12
    assert agent.act(np.ones((3, 2)), np.eye(3)).tolist() == [10, 11, 12]
    assert agent.act([[1, 10]], [[0, 1, 0]]).tolist() == [11]
    assert agent.explain([1, 10], [0, 1, 0]).policy.tolist() == [0, 1, 0]


def test_continuous_actions_fit_their_space_and_repeat(untrained):
    agent = mullzero.load_agent(untrained("toys:Screen"))
    actions = agent.act(sights(4))
    assert actions.shape == (4, 2)
    assert all(map(Screen.action_space.contains, actions))
    assert (agent.act(sights(4)) == actions).all()
    assert (agent.explain(sights(1)[0]).action == agent.act(sights(1)[0])).all()


def test_reset_forgets_only_the_rows_it_is_given(untrained):
    agent = mullzero.load_agent(untrained("toys:Screen", "env.frame_stack=2"), simulations=0)
    before, now = sights(4).reshape(2, 2, 8, 8, 3)

    def after(rows):
        agent.reset()
        agent.act(before)
        agent.reset(rows)
        return agent.act(now)

    remembered, forgotten = after([]), after(None)
    assert (remembered != forgotten).all()
    for rows in ([1], [False, True]):
        np.testing.assert_allclose(after(rows), [remembered[0], forgotten[1]], rtol=1e-5)
    with pytest.raises(ValueError, match=r"reset\(\)"):
        agent.act(sights(3))


@pytest.mark.parametrize(
    ("observation", "mask", "complaint"),
    [
        ([1, 2, 3], None, "shape"),
        ([1, np.nan], None, "NaN"),
        ([1, 2], [0, 0, 0], "no action"),
        (np.ones((2, 2)), np.ones((3, 3)), "3 masks for 2"),
    ],
)
def test_what_does_not_fit_is_refused(untrained, observation, mask, complaint):
    with pytest.raises(ValueError, match=complaint):
        mullzero.load_agent(untrained("toys:Counter")).act(observation, mask)


def test_an_explanation_is_in_the_environments_terms(untrained):
    plain, scaled = (
        mullzero.load_agent(
            untrained("toys:Counter", "model.predicts_ends=false", reward_scale=scale),
            simulations=12,
        ).explain([1, 10], [1, 0, 1])
        for scale in (1.0, 0.25)
    )
    assert plain.options == [10, 11, 12]
    assert plain.line[0] == plain.action != 11
    assert len(plain.line) == len(plain.line_rewards) > 1
    assert plain.visits.sum() == 12
    assert np.isnan(plain.q_values).tolist() == [False, True, False]
    for name in ("value", "network_value", "q_values", "line_rewards"):
        np.testing.assert_allclose(getattr(scaled, name), 4 * getattr(plain, name))
    assert str(plain).startswith(f"Action {plain.action}.")


def test_loading_says_what_is_wrong(cartpole, tmp_path):
    (tmp_path / "notes.txt").write_text("no agent")
    for path, options, complaint in [
        ("absent", {}, "does not exist"),
        ("notes.txt", {}, "no MullZero agent"),
        (".", {}, "holds no run"),
        (cartpole, {"weights": "newest"}, "best or latest"),
        (cartpole, {"simulations": -1}, "0 or more"),
    ]:
        with pytest.raises(mullzero.UsageError, match=complaint):
            mullzero.load_agent(path, **options)
