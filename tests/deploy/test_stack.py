"""The Compose file's own commands, in namespaces, watched by a real Prometheus."""

import json
from pathlib import Path

import pytest
from deploy.image import mullzero_image
from deploy.stack import obstacle, open_stack
from deploy.tools import ROLES, WORKERS, dashboard_queries, run

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=str(obstacle()))

UPDATES = "max(mullzero_updates)"
LIGHT = (
    "search.simulations=4 learner.batch_size=16 evaluator.weights_interval=20 evaluator.episodes=2"
)
"""The default run, with less work between one event and the next."""


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return mullzero_image(tmp_path_factory.mktemp("image"))


@pytest.fixture
def stack(image, tmp_path):
    with open_stack(image, tmp_path) as stack:
        yield stack
    for log in sorted(tmp_path.glob("*.log")):
        print(log.name, log.read_text(), sep="\n")


def ask(stack, *words):
    (server,) = stack.named("param_server")
    return json.loads(server.execute("mullzero", *words, "--json").stdout)


def status(stack):
    return ask(stack, "status", "/data", "--token-file", "/secrets/token")


def all_healthy(stack):
    return all(container.is_healthy() for container in stack.containers)


@pytest.mark.timeout(900)
def test_the_default_run_from_start_to_end(stack):
    start_with_the_parameter_server_last(stack)
    check_the_processes(stack)
    scale_reanalyzers_to(stack, 3)
    scale_reanalyzers_to(stack, 1)
    check_every_panel_has_data(stack)
    move_the_parameter_server_to_a_new_address(stack)
    check_the_step_count_while_nobody_acts(stack)
    stop_and_resume_with_an_easy_target(stack)
    check_what_is_left_at_the_end(stack)


def start_with_the_parameter_server_last(stack):
    stack.configure(MULLZERO_OVERRIDES=LIGHT)
    stack.start("prometheus", "replay")
    (replay,) = stack.named("replay")
    stack.until(replay.log.read_text)  # It has missed the token.
    assert not replay.is_healthy()
    stack.start("evaluator", "actor", "reanalyzer", "learner", "param_server")
    stack.until(lambda: stack.value(UPDATES) > 0)
    stack.until(lambda: all_healthy(stack))


def check_the_processes(stack):
    processes = [container.main_process() for container in stack.containers]
    assert all(0 not in process.uids() for process in processes)
    networks = {Path(f"/proc/{process.pid}/ns/net").readlink() for process in processes}
    assert len(networks) == len(processes)
    for container in stack.named(*ROLES):
        metrics = container.execute("wget", "-qO-", "http://127.0.0.1:8000/metrics").stdout
        run("promtool", "check", "metrics", input=metrics)
    (learner,) = stack.named("learner")
    where = learner.execute("python", "-c", "import mullzero; print(mullzero.__file__)").stdout
    assert where.startswith("/opt/venv/")
    assert stack.until(lambda: learner.execute("find", "/cache", "-name", "*.nbc").stdout)


def scale_reanalyzers_to(stack, count):
    present = stack.named("reanalyzer")
    others = {each: each.main_process() for each in stack.containers if each not in present[count:]}
    assert not any(stack.stop(*present[count:]))
    stack.start(*["reanalyzer"] * (count - len(present)))

    def instances(query):
        return {labels["instance"] for labels, _ in stack.query(query)}

    expected = {f"{container.address}:8000" for container in stack.named("reanalyzer")}
    stack.until(lambda: instances('up{job="reanalyzer"}') == expected)
    stack.until(lambda: instances("mullzero_batches_total > 0") == expected)
    assert [worker["role"] for worker in status(stack)["workers"]].count("reanalyzer") == count
    before = stack.value(UPDATES)
    stack.until(lambda: stack.value(UPDATES) > before)
    assert others == {container: container.main_process() for container in others}


def check_every_panel_has_data(stack):
    stack.until(lambda: stack.query("mullzero_eval_return"))
    for title, query in dashboard_queries():
        print("Asking for", title, query)
        if title == "GPU memory":
            stack.query(query)
        else:
            stack.until(lambda query=query: stack.query(query))


def move_the_parameter_server_to_a_new_address(stack):
    workers = {each: each.main_process() for each in stack.named(*WORKERS)}
    (old,) = stack.named("param_server")
    assert stack.stop(old) == [0]
    stack.start("param_server")
    (new,) = stack.named("param_server")
    assert new.address != old.address
    stack.until(new.is_healthy)
    stack.until(lambda: {worker["role"] for worker in status(stack)["workers"]} == set(ROLES))
    before = stack.value(UPDATES)
    stack.until(lambda: stack.value(UPDATES) > before)
    assert workers == {container: container.main_process() for container in workers}


def check_the_step_count_while_nobody_acts(stack):
    assert stack.stop(*stack.named("actor")) == [0]
    steps = "max(mullzero_env_steps)"
    stack.until(lambda: not stack.query('up{job="actor"}'))
    stack.until(lambda: stack.value(steps) == status(stack)["env_steps"] > 0)
    stack.until(lambda: stack.query('ALERTS{alertname="MullZeroServiceDown",role="actor"}'))


def stop_and_resume_with_an_easy_target(stack):
    assert not any(stack.stop(*stack.named(*WORKERS)))
    before = status(stack)
    assert stack.stop(*stack.named("param_server")) == [0]

    easy = "budget.target_return=5 evaluator.confirm_episodes=10"
    stack.configure(MULLZERO_OVERRIDES=f"{LIGHT} {easy}")
    stack.start("learner", "actor", "param_server", "reanalyzer", "replay")
    stack.until(lambda: stack.value(UPDATES) > before["updates"] + 20)
    (learner,) = stack.named("learner")
    assert f"checkpoint of update {before['updates']}." in learner.log.read_text()
    assert status(stack)["run_id"] == before["run_id"]
    (replay,) = stack.named("replay")
    stored = f'mullzero_replay_steps{{instance="{replay.address}:8000"}}'
    assert stack.until(lambda: stack.value(stored)) >= before["env_steps"]


def check_what_is_left_at_the_end(stack):
    stack.start("evaluator")  # It finds the target reached.
    assert [container.wait() for container in stack.named(*WORKERS)] == [0] * len(WORKERS)
    assert status(stack)["outcome"] == "target_reached"
    assert ask(stack, "eval", "/data", "--episodes", "1")["mean_return"] >= 5
    stack.until(lambda: stack.value("mullzero_phase") == 5 and not stack.query("ALERTS"))
    assert {container.exit_code for container in stack.named("param_server", "prometheus")} == {
        None
    }


def test_variables_mount_and_choose_a_users_environment(stack, tmp_path):
    code = tmp_path / "my code"
    code.mkdir()
    (code / "mine.py").write_text(
        "import gymnasium\ndef make(label): return gymnasium.make('CartPole-v1')"
    )
    (code / "my run.yaml").write_text("env: {id: 'mine:make'}")
    label = "a;b|c&*$(id)`id`'\"$HOME"
    stack.configure(
        MULLZERO_WORKDIR=str(code),
        MULLZERO_SOURCE="my run.yaml",
        MULLZERO_OVERRIDES=f"env.kwargs.label={label} seed=7",
    )
    stack.start("param_server")
    stack.until(lambda: "Serving" in stack.containers[0].log.read_text())
    record = json.loads((tmp_path / "volumes/param_server/param_server/run.json").read_text())
    assert (record["config"]["env"]["kwargs"], record["config"]["seed"]) == ({"label": label}, 7)
