import asyncio

import pytest
from harness import summary
from services.resilience.runs import stored_frames
from services.schemes.cluster import ALL, cluster, run_to_the_end, small

from mullzero.data.versions import update_of
from mullzero.runs.folder import RunFolder
from mullzero.runs.record import RunRecord
from mullzero.runs.stored_agent import StoredAgent
from mullzero.services.launcher.launch import launch
from mullzero.v1 import param_server_pb2 as pb

ENDLESS = "budget.env_steps=100_000_200"


def test_when_the_learner_finishes_first_the_actors_stop(tmp_path, recording):
    config = small("pace.scheme=free", ENDLESS, "budget.updates_per_step=1e-6")

    async def run():
        async with cluster(tmp_path, config) as running:
            running.start("actor", "replay", "learner", "reanalyzer")
            await running.workers[0]  # it does not wait for the final evaluation
            running.start("evaluator")
            await running.finish()

    asyncio.run(run())
    ending, steps = summary(tmp_path), len(recording.steps)
    assert (ending["status"], ending["finished_first"]) == ("completed", "learner")
    assert (ending["env_steps"], ending["updates"]) == (steps, 100)
    assert ending["updates_per_step"] == pytest.approx(100 / (steps - 200))
    assert {played_with for played_with, _ in recording.steps} - {0} <= {20, 40, 60, 80, 100}


def test_when_collection_finishes_first_the_learner_makes_its_remaining_updates(
    tmp_path, recording
):
    async def run():
        async with cluster(tmp_path, small("pace.scheme=free")) as running:
            running.start("actor", "replay", "learner", "evaluator")
            await running.until(lambda status: status.phase == pb.PHASE_DRAINING)
            running.start("reanalyzer")
            await running.finish()

    asyncio.run(run())
    assert recording.updates == [600] * 100
    ending = summary(tmp_path)
    assert (ending["status"], ending["finished_first"]) == ("completed", "collection")
    assert (ending["env_steps"], ending["updates"]) == (600, 100)


def test_a_paced_run_holds_its_ratio_to_the_last_step(tmp_path, recording):
    run_to_the_end(tmp_path, small("pace.slack=4"))
    for stored, (_, made) in enumerate(recording.steps, start=1):
        assert stored <= 200 + (made + 4) * 4
    for made, stored in enumerate(recording.updates, start=1):
        assert made <= (stored - 200) / 4 + 4
    assert (len(recording.updates), recording.updates[-1]) == (100, 600)
    assert summary(tmp_path)["finished_first"] == "collection"


@pytest.mark.parametrize("scheme", ["free", "rounds"])
def test_reaching_the_target_stops_everything(tmp_path, scheme):
    soon = ("evaluator.weights_interval=10", "evaluator.confirm_episodes=2")
    long = (ENDLESS, "learner.rate_warmup=0")
    run_to_the_end(
        tmp_path, small(f"pace.scheme={scheme}", "budget.target_return=-999", *soon, *long)
    )
    ending = summary(tmp_path)
    assert (ending["status"], ending["finished_first"]) == ("target_reached", "target")


@pytest.mark.parametrize("single_process", [False, True])
def test_a_budget_below_the_steps_taken_ends_the_run_in_order(tmp_path, single_process):
    async def stop_on_the_way():
        async with cluster(tmp_path, small("budget.env_steps=10_000")) as running:
            running.start(*ALL)
            await running.until(lambda status: status.updates > 10)

    asyncio.run(stop_on_the_way())
    stopped, lowered = summary(tmp_path), small("budget.env_steps=220")
    if single_process:
        launch(lowered, RunFolder(tmp_path), quiet=True)
    else:
        run_to_the_end(tmp_path, lowered)
    ending = summary(tmp_path)
    assert (stopped["status"], ending["status"]) == ("interrupted", "completed")
    assert (ending["env_steps"], ending["updates"]) == (stopped["env_steps"], stopped["updates"])
    assert update_of(StoredAgent.find(tmp_path, "latest").version) == ending["updates"]
    assert len(stored_frames(tmp_path)) == ending["env_steps"] > 220


@pytest.mark.parametrize("single_process", [False, True])
def test_the_score_is_of_episodes_that_did_not_choose_the_weights(tmp_path, single_process):
    once = ("evaluator.episodes=1", "evaluator.weights_interval=10", "budget.env_steps=400")
    config = small("env.id=toys:Lottery", *once)
    if single_process:
        launch(config, RunFolder(tmp_path), quiet=True)
    else:
        run_to_the_end(tmp_path, config)
    ending, record = summary(tmp_path), RunRecord.load(RunFolder(tmp_path).record)
    assert ending["eval_episodes"] == len(set(record.fresh_returns)) == 40
    assert record.best_return not in record.fresh_returns
    assert ending["eval_return"] == pytest.approx(sum(record.fresh_returns) / 40)
