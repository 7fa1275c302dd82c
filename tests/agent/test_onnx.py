"""The graphs against the model that the search calls, which is built another way."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from awkward_observations import Scout
from harness import ROOT

from mullzero import load_agent
from mullzero.envs import Translator
from mullzero.models import build_network
from mullzero.runs.stored_agent import StoredAgent
from mullzero.speedups import search_model

pytestmark = pytest.mark.usefixtures("empty_folder")

IMAGES = (
    "toys:Screen",
    "env.frame_stack=2",
    "model.image_state=grid",
    "model.conv_blocks=0",
    "model.normalization=batch",
    "model.value_prefix=true",
    "targets.unroll_steps=5",
    "model.value_heads=2",
    "model.scalar_head=symlog",
    "model.state_norm=true",
)
FLAGS = ("FrozenLake-v1", "model.consistency=observation", "model.normalize_observations=false")


def run(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def assert_same(outputs, prediction):
    policy = (
        outputs["logits"] if "logits" in outputs else np.hstack([outputs["mean"], outputs["std"]])
    )
    np.testing.assert_allclose(policy, prediction.policy, atol=1e-3)
    for name in {"value", "reward"} & outputs.keys():
        np.testing.assert_allclose(outputs[name], 2 * getattr(prediction, name), 1e-3, 1e-3)
    for name, expected in (("turn", prediction.discount), ("legal", prediction.legal)):
        assert (name in outputs) == (expected is not None)
        if name in outputs:
            np.testing.assert_allclose(outputs[name], expected, atol=1e-3)


def searched_model(path):
    stored, cpu = StoredAgent.load(path), torch.device("cpu")
    network = build_network(stored.spec, stored.config.model, device=cpu, seed=0)
    model = search_model(network, torch.float32, cpu)
    model.load(stored.weights)
    return model


@pytest.mark.parametrize(
    "words",
    [("cartpole",), FLAGS, IMAGES, ("minatar",), ("atari-small", "model.camera_waves=3")],
    ids=["vectors", "flags", "images", "grids", "waves"],
)
def test_the_graphs_predict_what_the_search_sees(untrained, command, words):
    command("export", path := untrained(*words, reward_scale=0.5), "-o", "a.onnx")
    assert str(ROOT).encode() not in Path("a.onnx").read_bytes()
    model, rng = searched_model(path), np.random.default_rng(1)
    spec = model.network.spec
    for batch in (1, 3):
        inputs = rng.uniform(0, 255 if spec.is_image else 1, (batch, *spec.input_shape))
        inputs = inputs.astype(spec.frame_dtype)
        action = np.full((batch, 2), 0.5, np.float32) if spec.continuous else np.arange(batch) % 2
        memory = {"memory": np.zeros((batch, 2, 64), np.float32)} if words is IMAGES else {}
        with torch.inference_mode():
            assert_same(
                outputs := run("a.onnx", observation=inputs), root := model.root(inputs, rng)
            )
            stepped = run("a.step.onnx", state=outputs["state"], action=action, **memory)
            reached = model(root.state, torch.from_numpy(action))
            if words is not FLAGS:  # A latent model's step has only the four outputs.
                reached = replace(reached, discount=None, legal=None)
            assert_same(stepped, reached)


def test_a_model_of_chance_has_a_third_graph_for_any_outcome(untrained, command):
    path = untrained("cartpole", "model.outcomes=4", reward_scale=0.5)
    command("export", path, "-o", "a.onnx")
    model, rng = searched_model(path), np.random.default_rng(1)
    inputs, action = rng.normal(size=(4, 4)).astype(np.float32), np.arange(4) % 2
    assert_same(outputs := run("a.onnx", observation=inputs), root := model.root(inputs, rng))
    stepped = run("a.step.onnx", state=outputs["state"], action=action)
    after = model.afterstate(root.state[0], torch.from_numpy(action))
    np.testing.assert_allclose(stepped["action_value"], 2 * after.value, 1e-3, 1e-3)
    np.testing.assert_allclose(stepped["outcomes"], after.outcomes, atol=1e-3)
    assert_same(stepped, model.outcome(after.state[0], after.outcomes.argmax(1)))
    resolved = run("a.outcome.onnx", afterstate=stepped["afterstate"], outcome=np.arange(4))
    assert_same(resolved, model.outcome(after.state[0], torch.arange(4)))


def test_each_array_of_a_record_is_an_input_under_its_name(untrained, command):
    command(
        "export", path := untrained("awkward_observations:Scout", "env.history=2"), "-o", "a.onnx"
    )
    raw = Scout.observation_space.sample()
    frame = Translator(StoredAgent.load(path).spec).frame(raw)
    inputs = {name: np.concatenate([frame[name]] * 2)[None] for name in frame.dtype.names}
    inputs["observation.value"] = inputs.pop("value")  # an output has that name
    expected = load_agent(path).explain(raw).network_value
    np.testing.assert_allclose(run("a.onnx", **inputs)["value"], [expected], 1e-3, 1e-3)


def test_a_factored_policy_gives_its_dimensions_and_its_options_apart(untrained, command):
    command("export", path := untrained("awkward_actions:Cockpit"), "-o", "a.onnx")
    outputs = run("a.onnx", observation=np.float32([[1]]))
    agent, translator = load_agent(path, simulations=0), Translator(StoredAgent.load(path).spec)
    vector = translator.agent_action(agent.act([1]))
    np.testing.assert_allclose(vector[:2], np.tanh(outputs["mean"][0]), atol=1e-3)
    ends = [3, 5, 7, 11]
    picks = [part.argmax() for part in np.split(outputs["logits"][0], ends)]
    assert picks == [part.argmax() for part in np.split(vector[2:], ends)]
    assert run("a.step.onnx", state=outputs["state"], action=vector[None])["std"].shape == (1, 2)


def test_a_graph_that_disagrees_is_not_written(untrained, command, monkeypatch):
    honest = onnxruntime.InferenceSession.run
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "run", lambda *given: [x + 1 for x in honest(*given)]
    )
    assert "disagree" in command("export", untrained("cartpole"), "-o", "a.onnx", status=1)
    assert not list(Path().glob("*.onnx"))


def test_an_export_turns_off_onnx_runtimes_telemetry_before_it_loads():
    script = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY")
def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(watch)
import mullzero.agent.onnx_export
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
