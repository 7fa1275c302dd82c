"""A user's own loss term, value target and search."""

import json
import shutil
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from models.cases import VECTOR, make_trainer, random_batch
from prometheus_client.parser import text_string_to_metric_families
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mullzero
from mullzero.config import load_config
from mullzero.runs.code import user_code
from mullzero.runs.scalars import read_scalars
from mullzero.search import SearchResult, search

EXAMPLE = Path(__file__).parents[2] / "examples/extending.py"
PARTS = ("loss.terms=extending:smoothness", "targets.value=extending:blend")
PARTS += ("search.algorithm=extending:sharpened",)
METRICS = {"user_latent_step", "user_target_gap", "user_top_probability"}
calls = []


@pytest.fixture
def example(empty_folder):
    yield Path(shutil.copy(EXAMPLE, "."))
    sys.modules.pop("extending", None)


def test_the_example_trains_through_the_services_and_its_metrics_arrive(example, train_tiny):
    def scrape(event):
        if event.kind != "progress" or not Path("run/prometheus.json").exists():
            return True
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for group in json.loads(Path("run/prometheus.json").read_text()):
            for address in group["targets"]:
                with direct.open(f"http://{address}/metrics") as page:
                    families = text_string_to_metric_families(page.read().decode())
                scraped.update(family.name.removeprefix("mullzero_") for family in families)
        logged = {name for row in read_scalars(Path("run/scalars.jsonl")) for name in row}
        return not scraped & logged >= METRICS

    scraped, words = set(), (*PARTS, "budget.env_steps=20000")
    result = train_tiny("cartpole", *words, run_dir="run", single_process=False, callbacks=[scrape])
    assert result.updates > 0
    assert scraped >= METRICS
    tags = EventAccumulator("run/tensorboard").Reload().Tags()["scalars"]
    assert {tag.rpartition("/")[2] for tag in tags} >= METRICS


def test_each_part_changes_what_is_learned_and_is_the_users_code(example, train_tiny):
    def learned(*words):
        agent = mullzero.load_agent(train_tiny("cartpole", *words).run_dir, weights="latest")
        return agent.explain(np.ones(4, np.float32)).network_value

    assert len({learned(), *map(learned, PARTS)}) == 4
    for part in PARTS:
        assert user_code(load_config("cartpole", [part])).digests.keys() == {"extending"}


def growing(outputs, targets, network):
    calls.append(None)
    return outputs.value.mean() * 0, {"calls": len(calls), "of_nothing": torch.zeros(0).mean()}


def test_a_loss_term_is_called_at_every_update():
    calls.clear()
    trainer = make_trainer(VECTOR, loss={"terms": [f"{__name__}:growing"]})
    batch = random_batch(VECTOR)
    seen = [trainer.update(*batch)[0].for_meter() for _ in range(20)]
    assert [metrics["user_calls"] for metrics in seen] == [*range(1, 21)]
    assert "user_of_nothing" not in seen[-1]


def one_step(model, root, config, *, discount, **options):
    """Written from nothing, with NumPy's own dtypes."""
    count, width = root.policy.shape
    steps = [model(root.state, torch.full((count,), action)) for action in range(width)]
    q = np.stack([step.reward + discount * step.value for step in steps], 1)
    return SearchResult(
        action=q.argmax(1),
        policy=np.eye(width)[q.argmax(1)],
        candidates=np.zeros((count, width, 0)),
        root_value=q.max(1),
        visits=np.ones((count, width), int),
        q_values=q,
    )


def test_a_search_from_nothing_trains_resumes_and_plays(train_tiny):
    word = f"search.algorithm={__name__}:one_step"
    first = train_tiny("cartpole", word)
    second = train_tiny("cartpole", word, "budget.env_steps=260", run_dir=first.run_dir)
    assert second.updates > first.updates
    explanation = mullzero.load_agent(first.run_dir, simulations=9).explain(np.ones(4, np.float32))
    assert explanation.visits.tolist() == [1, 1]
    assert "Expected line: none" in str(explanation)


def test_a_search_that_passes_its_config_on_plays_continuous_actions_by_a_tree(example, train_tiny):
    trained = train_tiny("pendulum", "search.algorithm=extending:sharpened")
    explanation = mullzero.load_agent(trained.run_dir, simulations=9).explain(np.ones(3))
    assert any(np.array_equal(explanation.action, each) for each in explanation.options)


def unreduced(outputs, targets, network):
    return outputs.reward


def one_column(estimates):
    return estimates.returns[:, :1]


def misnamed(estimates):
    return estimates.returns, {"my gap": 1}


def out_of_range(model, root, config, **options):
    found = search(model, root, config, **options)
    return replace(found, action=found.action + 2)


@pytest.mark.parametrize(
    ("key", "name", "fault"),
    [
        ("loss.terms", "absent", "cannot be imported"),
        ("targets.value", "unreduced", r"must be a function of \(estimates\)"),
        ("search.algorithm", "unreduced", r"must be a function of \(model, root, config, disc"),
        ("loss.terms", "unreduced", "gave a Tensor .*, not a scalar"),
        ("targets.value", "one_column", r"gave a ndarray \[\d+, 1\] as targets"),
        ("targets.value", "misnamed", "gave the metric 'my gap'"),
        ("search.algorithm", "out_of_range", "gave an action that is illegal"),
    ],
)
def test_a_wrong_part_is_named(train_tiny, key, name, fault):
    with pytest.raises(mullzero.MullZeroError, match=f"{key}={__name__}:{name} {fault}"):
        train_tiny("cartpole", f"{key}={__name__}:{name}")
