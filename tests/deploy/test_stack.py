"""The Compose file's own commands, in namespaces, watched by a real Prometheus."""

import json
import os
import re
from pathlib import Path

import pytest
from deploy.image import mullzero_image
from deploy.stack import obstacle, open_stack
from deploy.tools import ROLES, WORKERS, dashboard_queries, run
from rpc.certificates import self_signed

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=str(obstacle()))

UPDATES = "max(mullzero_updates)"
LIGHT = "search.simulations=4 learner.batch_size=16 actor.environments=16 model.channels=8"
LIGHT += " budget.warmup_steps=200 evaluator.weights_interval=50 evaluator.episodes=2"
LIGHT += " reanalyzer.weights_interval=50"
"""The default run, with less work between one event and the next."""
NOT_OF_THE_DEFAULT_RUN = (
    "baseline_return",
    "GPU memory",
    "GPUs busy",
    "Object store's lag",
    "Bytes uploaded",
)
NOT_OF_THE_DEFAULT_RUN += ("sketch_loss", "reward_loss", "consistency_loss", "model_error")
NOT_OF_THE_DEFAULT_RUN += ("train_return", "frames_received_total", "frame_cache_bytes", "_agent_")
NOT_OF_THE_DEFAULT_RUN += ("afterstate_loss", "outcome_loss")
"""Panels' titles, or parts of queries: the run has no GPU, store, camera, dynamics or served
agent, self-play has no return, and a board is too small to be cached."""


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
def test_the_default_run_from_start_to_end(stack, tmp_path):
    start_with_the_parameter_server_last(stack)
    check_the_processes(stack)
    scale_reanalyzers_to(stack, 2)
    scale_reanalyzers_to(stack, 1)
    check_every_panel_has_data(stack)
    check_the_log_tells_the_progress(stack)
    move_the_parameter_server_to_a_new_address(stack)
    check_the_step_count_while_nobody_acts(stack)
    check_that_a_dead_name_counts_nobody_twice(stack)
    resume_with_tls_and_a_budget_that_is_spent(stack, tmp_path / "work")
    check_what_is_left_at_the_end(stack)
    call_the_served_agent(stack)


def start_with_the_parameter_server_last(stack):
    stack.configure(MULLZERO_OVERRIDES=LIGHT, MULLZERO_GRAFANA_PORT="3210")
    stack.start("prometheus", "replay")
    (replay,) = stack.named("replay")
    stack.until(lambda: replay.restarts)  # It has missed the token.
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
        if any(name == title or name in query for name in NOT_OF_THE_DEFAULT_RUN):
            stack.query(query)
        else:
            stack.until(lambda query=query: stack.query(query))


def check_the_log_tells_the_progress(stack):
    (server,) = stack.named("param_server")
    for told in (
        "http://localhost:3210",
        r"Evaluation .*\d",
        r"steps [\d,]+/500,000 +updates \d",
    ):
        stack.until(lambda told=told: re.search(told, server.log.read_text()))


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


def check_that_a_dead_name_counts_nobody_twice(stack):
    (reanalyzer,) = stack.named("reanalyzer")
    stack.stale_names = {reanalyzer.address: "actor"}
    stack.until(lambda: stack.value('up{job="actor"}'))
    assert stack.value('count(mullzero_build_info{role="reanalyzer"})') == 1
    assert stack.value("count(mullzero_batches_total)") == 1
    stack.stale_names = {}


def resume_with_tls_and_a_budget_that_is_spent(stack, work):
    assert not any(stack.stop(*stack.named(*WORKERS)))
    before = status(stack)
    self_signed(work)
    (work / "key.pem").chmod(0o644)
    tls = "tls.certificate=cert.pem tls.key=key.pem tls.authority=cert.pem"
    lowered = f"budget.env_steps={before['env_steps'] - 1}"
    stack.configure(
        MULLZERO_WORKDIR=str(work), MULLZERO_OVERRIDES=f"{tls} {lowered}", COMPOSE_PROFILES="agent"
    )
    assert stack.up(*ROLES)
    stack.until(lambda: all(container.has_finished for container in stack.named(*WORKERS)))
    after = status(stack)
    assert (after["run_id"], after["outcome"]) == (before["run_id"], "completed")
    assert after["env_steps"] >= before["env_steps"]
    assert after["updates"] >= before["updates"]
    (learner,) = stack.named("learner")
    assert f"checkpoint of update {before['updates']}." in learner.log.read_text()


def check_what_is_left_at_the_end(stack):
    (server,) = stack.named("param_server")
    assert ask(stack, "eval", "/data", "--simulations", "50")["mean_return"] > 0
    stack.until(lambda: stack.value("mullzero_phase") == 5 and not stack.query("ALERTS"))
    ending = r"(?s)Completed .* return of -?\d.*docker compose cp param_server:/data"
    stack.until(lambda: re.search(ending, server.log.read_text()))
    assert all_healthy(stack)
    assert not any(container.restarts for container in stack.named(*ROLES))
    assert not any(stack.stop(*stack.named(*WORKERS)))


def call_the_served_agent(stack):
    stack.start("agent")
    (agent,), (server,) = stack.named("agent"), stack.named("param_server")
    stack.until(agent.is_healthy)
    program = (
        "import mullzero, pyspiel; state = pyspiel.load_game('connect_four').new_initial_state()\n"
        "for move in (5, 0, 5, 1, 5, 0): state.apply_action(move)\n"
        "print(mullzero.load_agent('grpc://agent:7070', token_file='/secrets/token').act(state, "
        "seconds=1))"
    )
    assert server.execute("python", "-c", program).stdout.strip() == "5"
    stack.until(lambda: stack.value("mullzero_agent_decisions_total") > 0)
    assert stack.stop(agent) == [0]


def test_a_users_own_run_from_a_mistake_to_a_reboot(stack, tmp_path):
    code = tmp_path / "my code"
    code.mkdir()
    (code / "mine.py").write_text(
        "import gymnasium, os\ndef make(label): return gymnasium.make(os.environ['GAME'])"
    )
    (variables := tmp_path / "my.env").write_text("GAME=CartPole-v1")
    (store := tmp_path / "my store").mkdir()
    os.chown(store, 10001, 10001)
    given = {"MULLZERO_WORKDIR": str(code), "MULLZERO_ENV_FILE": str(variables)}
    given["MULLZERO_STORE_FOLDER"] = str(store)
    config = code / "my run.yaml"
    label = "a;b|c&*$(id)`id`'\"$HOME"
    stack.configure(
        "docker-compose.store.yml",
        **given,
        MULLZERO_SOURCE=config.name,
        MULLZERO_OVERRIDES=f"env.kwargs.label={label} seed=7",
    )
    config.write_text("env: {id: 'mine:make'}\nbudget: {env_stesp: 5000}")
    check_that_a_mistake_is_said_once(stack, "budget.env_stesp")

    config.write_text("env: {id: 'mine:make'}")
    stack.stop(*stack.containers)
    assert stack.up("param_server")
    (server,) = stack.containers
    assert server.turns_healthy()
    record = json.loads((tmp_path / "volumes/param_server/param_server/run.json").read_text())
    assert (record["config"]["env"]["kwargs"], record["config"]["seed"]) == ({"label": label}, 7)
    assert [*store.glob("mullzero/param_server/*")]

    server.main_process().kill()
    stack.until(lambda: server.restarts == 1)
    assert server.turns_healthy()
    assert stack.reboot() == [0]
    assert server.turns_healthy()
    assert status(stack)["run_id"] == record["run_id"]

    stack.stop(server)
    stack.configure("docker-compose.store.yml", **given)  # as if the default run had become another
    assert stack.up("param_server")
    assert status(stack)["run_id"] == record["run_id"]


def test_a_store_that_would_be_lost_is_refused_at_once(stack):
    stack.configure(MULLZERO_SOURCE="cartpole", MULLZERO_STORE_URL="file:/cache/store")
    check_that_a_mistake_is_said_once(stack, "would be lost.*MULLZERO_STORE_FOLDER")


def check_that_a_mistake_is_said_once(stack, key):
    assert not stack.up(*ROLES)
    (server,) = stack.containers
    assert server.failed_checks == 1
    assert stack.until(lambda: server.exit_code is None)
    assert server.restarts == 0
    error, remedy = server.log.read_text().splitlines()
    assert re.match(f"mullzero: error: .*{key}", error)
    assert remedy.endswith("docker compose down && docker compose up")
