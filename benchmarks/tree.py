"""The speed of Gumbel search against jitted mctx, which the `benchmark` extra brings.

For the tree alone, the model costs next to nothing: it hands over rows of tables of random outputs,
the same tables for both searches. For few roots, both go from observations to actions through the
default network, with the same weights. They take turns on one core, and the best CPU time counts.
"""

from functools import partial
from itertools import cycle

import numpy as np
import torch
from networks import SMALL_NETWORK
from products import CPU, Work, least_seconds
from rig import row

from mullzero.models import build_network
from mullzero.planner import Planner
from mullzero.search import Prediction, SearchConfig, search
from mullzero.spec import EnvSpec

ACTIONS, CANDIDATES, DISCOUNT = 18, 16, 0.997
# Roots, simulations, and the least speed as a multiple of mctx's.
WORKLOADS = [(1536, 16, 5), (1536, 50, 10)]
# Likewise with a network, after the number of actions.
NETWORK_WORKLOADS = [(18, 8, 16, 2), (2, 8, 8, 2), (2, 1, 8, None), (2, 128, 8, None)]


def our_search(reward: np.ndarray, value: np.ndarray, logits: np.ndarray, **settings) -> Work:
    nodes, batch = reward.shape
    config = SearchConfig(
        simulations=nodes - 1, candidates=CANDIDATES, q_range_floor=1e-8, **settings
    )
    tables = [torch.from_numpy(table).flatten(0, 1) for table in (reward, value, logits)]
    served: list[Prediction] = []

    def next_rows(_state, action) -> Prediction:
        first = sum(len(prediction.value) for prediction in served)
        r, v, p = (table[first : first + len(action)] for table in tables)
        served.append(Prediction(state=(action.int(),), reward=r, value=v, policy=p))
        return served[-1]

    # A first search lays the answers out, so that the timed ones only hand them over.
    root, rng = next_rows((), torch.zeros(batch)), np.random.default_rng(0)
    search(next_rows, root, config, discount=DISCOUNT, rng=rng)
    answers = cycle(served[1:])
    return lambda: search(lambda *_: next(answers), root, config, discount=DISCOUNT, rng=rng)


def mctx_search(reward: np.ndarray, value: np.ndarray, logits: np.ndarray) -> Work:
    import jax
    import jax.numpy as jnp
    import mctx

    nodes, batch = reward.shape

    def step(tables, _key, action, state):
        # A jitted model cannot count its calls, so the first root's path picks the row.
        state = (state * ACTIONS + action + 1) % nodes
        reward, value, logits = (table[state[0]] for table in tables)
        output = mctx.RecurrentFnOutput(
            reward=reward, value=value, prior_logits=logits, discount=jnp.full(batch, DISCOUNT)
        )
        return output, state

    @jax.jit
    def run(tables, key):
        _, value, logits = (table[0] for table in tables)
        state = jnp.zeros(batch, jnp.int32)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        found = mctx.gumbel_muzero_policy(
            tables, key, root, step, nodes - 1, max_num_considered_actions=CANDIDATES
        )
        return found.action, found.action_weights, found.search_tree.node_values[:, 0]

    tables, key = jax.device_put((reward, value, logits), jax.devices("cpu")[0]), jax.random.key(0)
    return lambda: jax.block_until_ready(run(tables, key))


def with_network(actions: int, roots: int, simulations: int, mark: float | None) -> list[dict]:
    import jax
    from jax_network import mctx_planner

    spec, rng = EnvSpec(frame_shape=(4,), action_size=actions), np.random.default_rng(0)
    model = SMALL_NETWORK.model_copy(update={"standardizer": "damped"})
    network = build_network(spec, model, device=CPU, seed=0)
    for parameter in network.parameters():  # the heads start as zeros
        parameter.data += torch.from_numpy(0.1 * rng.standard_normal(parameter.shape, np.float32))
    weights = {name: tensor.numpy() for name, tensor in network.inference_weights().items()}
    inputs, planners = rng.standard_normal((roots, 4), np.float32), {}
    for variant, batch_rounds in ((", batch_rounds", True), ("", False)):
        config = SearchConfig(
            simulations=simulations, candidates=CANDIDATES, batch_rounds=batch_rounds
        )
        planners[variant] = Planner(spec, network.config, config, discount=DISCOUNT, device=CPU)
        planners[variant].load(weights)
    plan = mctx_planner(network, config, DISCOUNT)
    arguments = jax.device_put((inputs, jax.random.key(0)), jax.devices("cpu")[0])
    # Without noise, the two must find the same.
    found = planners[""].plan(inputs, None, rng, explore=False)
    same = found.action, found.policy, found.root_value, found.network_value
    for ours, theirs in zip(same, plan(*arguments, 0.0), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.01)

    works = [partial(planner.plan, inputs, None, rng) for planner in planners.values()]
    theirs, *ours = least_seconds([lambda: jax.block_until_ready(plan(*arguments)), *works], 30, 10)
    name = f"network, {roots} roots, {actions} actions, {simulations} simulations"
    return [
        row(name + variant, *figure)
        for variant, seconds in zip(planners, ours, strict=True)
        for figure in ((1000 * seconds, "ms"), (theirs / seconds, "× mctx", mark))
    ]


def measure() -> list[dict]:
    torch.set_num_threads(1)
    rows = [each for workload in NETWORK_WORKLOADS for each in with_network(*workload)]
    for roots, simulations, mark in WORKLOADS:
        rng, shape = np.random.default_rng(0), (1 + simulations, roots)
        tables = [rng.standard_normal(s, np.float32) for s in (shape, shape, (*shape, ACTIONS))]
        runs = {"": our_search(*tables), ", batch_rounds": our_search(*tables, batch_rounds=True)}
        calls = max(4, 1536 // roots)
        theirs, *ours = least_seconds([mctx_search(*tables), *runs.values()], 6, calls)
        for variant, seconds in zip(runs, ours, strict=True):
            name = f"tree, {roots} roots, {simulations} simulations{variant}"
            rate = roots * simulations / seconds / 1e6
            rows += [
                row(name, rate, "M simulations/s"),
                row(name, theirs / seconds, "× mctx", mark),
            ]
    return rows
