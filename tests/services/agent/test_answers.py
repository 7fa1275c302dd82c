"""A served agent answers as a local one does, whoever else is asking."""

import json
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
from awkward_observations import Rover
from google.protobuf.json_format import MessageToDict
from harness import PATIENCE, ROOT, background, wait_for
from rpc.certificates import self_signed
from services.agent.serving import at_once, served

import mullzero
from mullzero.agent.agent import Request
from mullzero.agent.episodes import Episodes
from mullzero.agent.searcher import Searcher
from mullzero.runs.stored_agent import StoredAgent

pytestmark = pytest.mark.usefixtures("empty_folder")


def sights(seed, count):
    return np.random.default_rng(seed).integers(256, size=(count, 8, 8, 3), dtype=np.uint8)


def test_each_client_has_its_own_history_and_masks(untrained):
    path = untrained("toys:Counter", "env.history=3")

    def play(agent, seed):
        rng, answers = np.random.default_rng(seed), []
        for step in range(12):
            if step == 5 + seed % 3:
                agent.reset()
            why = agent.explain(rng.normal(size=2), rng.permutation([0, 1, 1]))
            answers.append((why.action, why.visits.tolist(), why.line))
        return answers

    local = mullzero.load_agent(path)
    expected = [local.reset() or play(local, seed) for seed in range(8)]
    with served(path) as server:
        assert at_once(lambda seed: play(server.client(), seed), range(8)) == expected
    assert len({answer[0] for answer in expected[0]}) > 1


def test_a_batch_of_named_arrays_is_reset_by_rows(untrained):
    path = untrained("awkward_observations:Rover", "env.history=3", "env.replace_non_finite=0")
    with served(path) as server:
        local, remote = mullzero.load_agent(path), server.client()
        for rows in ([], [1], [True, False, True], None, []):
            batch = [Rover.observation_space.sample() for _ in range(3)]
            batch[1]["depth.m"][4, 0] = np.inf
            np.testing.assert_array_equal(remote.act(batch), local.act(batch))
            remote.reset(rows), local.reset(rows)
        assert remote.replaced_readings == local.replaced_readings == 5


@pytest.mark.parametrize("heads", [2, 5])
def test_sampled_actions_do_not_depend_on_the_batch(untrained, heads):
    stored = StoredAgent.load(untrained("toys:Screen", f"model.value_heads={heads}"))
    searcher = Searcher(stored, "cpu")

    def actions(batch):
        positions = Episodes(stored).positions(Request(batch, None, True, [], None, False))
        searcher.decide(positions, None, None)
        return [each.action for each in positions]

    alone = [actions(sight[None])[0] for sight in sights(0, 11)]
    np.testing.assert_allclose(actions(sights(0, 11)), alone, atol=1e-4)
    assert np.ptp(alone, axis=0).min() > 0.01


def test_each_game_keeps_its_own_tree(untrained):
    pyspiel = pytest.importorskip("pyspiel")
    path, game = (
        untrained("openspiel/tic_tac_toe", "search.model=rules"),
        pyspiel.load_game("tic_tac_toe"),
    )

    def play(agent, opening):
        state, answers = game.new_initial_state().child(opening), []
        while not state.is_terminal():
            why = agent.explain(state)
            answers.append((why.action, why.visits.tolist(), why.proven))
            state.apply_action(why.action)
        return answers

    local = mullzero.load_agent(path, simulations=40)
    expected = [local.reset() or play(local, opening) for opening in range(6)]
    assert max(sum(visits) for answers in expected for _, visits, _ in answers) > 40
    with served(path, "--simulations=40") as server:
        assert at_once(lambda opening: play(server.client(), opening), range(6)) == expected
        assert play(server.client(simulations=40), 0) == expected[0]
        wait_for(lambda: server.metric("agent_tree_nodes") == server.metric("agent_episodes") == 0)

        won = server.act(states=[{"moves": [0, 3, 1, 4]}], seconds=0.5, explain=True)
        why = MessageToDict(won.explanation)
        assert (won.action.number_value, why["proven"], why["q_values"][0]) == (2, True, None)
        both = server.act(states=[{"moves": [0, 3, 1, 4]}, {"moves": [6, 3, 7, 4]}])
        assert MessageToDict(both.action) == [2, 8]

        for request, complaint in [
            ({"states": [{"moves": [4, 4]}]}, "forbids"),
            ({"states": [{"moves": [4_000_000_000]}]}, "forbids"),
            ({"states": [{"moves": [0, 3, 1, 4, 2]}]}, "it is over"),
            ({"states": [{"snapshot": "AAAA"}]}, "cannot be read"),
            ({"states": [{"moves": [4]}], "action_mask": [1] * 9}, "only legal moves"),
            ({"states": [{}], "observation": np.ones((4, 3, 3)).tolist()}, "was set up"),
            ({"observation": np.ones((4, 3, 3)).tolist(), "simulations": 5}, "true rules"),
        ]:
            with pytest.raises(grpc.RpcError, match=f"(?s)INVALID_ARGUMENT.*{complaint}"):
                server.act(**request)
        with pytest.raises(ValueError, match="the server has the rules of tic_tac_toe"):
            server.client().act(pyspiel.load_game("connect_four").new_initial_state())


def test_the_luck_in_a_search_does_not_depend_on_the_batch(untrained):
    pyspiel = pytest.importorskip("pyspiel")
    agent = mullzero.load_agent(untrained("openspiel/2048", "search.model=rules"), simulations=30)
    rng, state, states = np.random.default_rng(0), pyspiel.load_game("2048").new_initial_state(), []
    while len(states) < 12:
        state = state.child(rng.choice(state.legal_actions()))
        states += [state] * (not state.is_chance_node())
    alone = [agent.reset() or agent.act(state) for state in states]
    agent.reset()
    assert agent.act(states).tolist() == alone


def test_a_local_agent_is_pickled_with_its_history(untrained):
    agent = mullzero.load_agent(untrained("toys:Screen", "env.frame_stack=2"))
    before, now = sights(0, 2)
    fresh = pickle.loads(pickle.dumps(agent))
    agent.act(before)
    twin = pickle.loads(pickle.dumps(agent))
    assert twin.act(now).tolist() == agent.act(now).tolist() != fresh.act(now).tolist()


def test_a_client_is_told_what_it_lacks_in_its_own_terms(monkeypatch):
    monkeypatch.delenv("MULLZERO_TOKEN", raising=False)
    with pytest.raises(mullzero.UsageError, match="token_file="):
        mullzero.load_agent("grpc://127.0.0.1:0")
    with pytest.raises(mullzero.UsageError, match="Only load_agent"):
        mullzero.evaluate("grpc://127.0.0.1:0")


def test_tls_and_the_token_are_needed(cartpole):
    tls = self_signed(Path("tls"))
    Path("other").write_text("another token")
    with served(cartpole, f"--tls-certificate={tls.certificate}", f"--tls-key={tls.key}") as server:
        assert server.client(tls_authority=tls.authority).act([0, 0, 0, 0]) in (0, 1)
        with pytest.raises(mullzero.UsageError, match="refuses the token"):
            server.client(tls_authority=tls.authority, token_file="other")
        with pytest.raises(mullzero.MullZeroError, match="give tls_authority="):
            server.client()


def test_the_command_says_what_it_lacks(command, monkeypatch):
    monkeypatch.setattr("mullzero.cli.serve.start_logging", lambda: None)
    assert "or else --join" in command("serve", "agent", status=2)


def test_the_guide_works_as_written_and_an_agent_goes_to_worker_processes(cartpole, monkeypatch):
    shutil.copytree(cartpole, "runs/cartpole-seed0")
    guide = (ROOT / "docs/serving.md").read_text()
    serve = re.search(r"^mullzero (serve .*)", guide, re.MULTILINE)[1].replace(":7071", ":0")
    with background(*serve.split()) as server:
        address = server.wait_for(lambda: re.search(r"Serving on (\S+),", server.output))[1]
        guide = guide.replace("127.0.0.1:7071", address)
        exec(re.search(r"(?s)```python\n(.*?)```", guide)[1], {})

        local, sight = mullzero.load_agent(cartpole), [0.0, 0.1, 0.02, 0.0]
        if shutil.which("grpcurl"):
            call = re.search(r"(?s)```sh\n(grpcurl.*?)```", guide)[1]
            answer = json.loads(subprocess.check_output(call, shell=True))
            assert answer == {"action": local.act(sight), "version": str(local.version)}

        Path("workers.py").write_text(WORKERS)
        monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT", raising=False)
        printed = subprocess.check_output([sys.executable, "workers.py", address], timeout=PATIENCE)
        assert json.loads(printed) == [local.act([0, 0, angle, 0]) for angle in (-0.2, 0.2)] * 3
        server.process.terminate()
        assert server.wait() == 0


WORKERS = """
import multiprocessing, sys, mullzero

if __name__ == "__main__":
    agent = mullzero.load_agent(f"grpc://{sys.argv[1]}", token_file="agent.token")
    sights = [[0, 0, -0.2, 0], [0, 0, 0.2, 0]]
    agent.act(sights[0])
    with multiprocessing.get_context("fork").Pool(2) as pool:
        theirs = pool.map(agent.act, sights)
    assert "torch" not in sys.modules
    answers = theirs + [agent.act(sight) for sight in sights]

    import torch

    def with_threads(agent, sight):
        torch.ones(1 << 20).sum()
        return agent.act(sight)

    torch.set_num_threads(2)
    with_threads(local := mullzero.load_agent("runs/cartpole-seed0"), sights[0])
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(answers + pool.starmap_async(with_threads, [(local, s) for s in sights]).get(100))
"""
