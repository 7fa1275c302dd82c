"""Chance nodes and trust, against a plain expectimax."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from search.toy_models import TableModel

from mullzero.base.compiled import lean_kernel
from mullzero.search import Prediction, SearchConfig, search
from mullzero.search.greedy import follow_policy
from mullzero.search.model import ArrayRoot, CompiledModel

END = {"discount": 0}
CONFIGS = [
    {},
    {"batch_rounds": True},
    {"q_normalization": "tree"},
    {"algorithm": "puct"},
    {"algorithm": "puct", "q_normalization": "tree"},
]
each_config = pytest.mark.parametrize("settings", CONFIGS, ids=str)


def pays(reward):
    return END | {"reward": reward}


def lottery(*odds, **node):
    """Takes a probability and a payment for each outcome."""
    return {"p": [p for p, _ in odds], "next": [pays(reward) for _, reward in odds]} | node


class Dice:
    """A tree of dicts: `next` lists a node's children, and `p` makes it a chance node.

    A node with no `value` has its true one. `asked` lists the steps that the search took.
    """

    def __init__(self, tree, discount=1.0, exact=False, limit=np.inf):
        self.discount, self.exact, self.limit = discount, exact, limit
        self.nodes, self.asked = [], []
        self._add(tree)
        self.width = max(len(node["next"]) for node in self.nodes if "p" not in node)
        self.outcomes = max(len(node.get("p", "1")) for node in self.nodes)

    def _add(self, node):
        self.nodes.append(node := {"reward": 0, "discount": 1, "next": []} | node)
        index = len(self.nodes) - 1
        node["next"] = [self._add(child) for child in node["next"]]
        node["q"] = q = [self._q(self.nodes[child]) for child in node["next"]]
        node["true"] = np.dot(node["p"], q) / sum(node["p"]) if "p" in node else max(q, default=0)
        return index

    def _q(self, node):
        gamma = node["discount"] * (1 if "p" in node else self.discount)
        return node["reward"] + gamma * node["true"]

    def predict(self, states):
        nodes = [self.nodes[state] for state in states]

        def column(read):
            return torch.tensor(np.array([read(node) for node in nodes]), dtype=torch.float32)

        return Prediction(
            state=(torch.tensor(states),),
            value=column(lambda node: node.get("value", node["true"])),
            policy=torch.zeros(len(nodes), self.width),
            reward=column(lambda node: node["reward"]),
            discount=column(lambda node: node["discount"]),
            legal=column(lambda node: np.arange(self.width) < len(node["next"])),
            outcomes=column(lambda node: [*node.get("p", []), *[0] * 99][: self.outcomes]),
            bounds=column(lambda _: [-self.limit, self.limit]) if self.exact else None,
        )

    def __call__(self, state, action, outcome):
        after = []
        for s, a, o in zip(*(part.tolist() for part in (state[0], action, outcome)), strict=True):
            node = self.nodes[s]
            assert (o >= 0 and a == 0 and node["p"][o] > 0) if "p" in node else o == -1
            assert node["next"] or not self.exact
            self.asked.append((s, max(a, o)))
            after.append(node["next"][max(a, o)] if node["next"] else s)
        return self.predict(after)

    def search(self, simulations, settings=None, root=None, **options):
        config = SearchConfig(simulations=simulations, **settings or {})
        root = root or self.predict([0])
        return search(self, root, config, discount=self.discount, explore=False, **options)


def random_tree(rng, decisions, is_chance=False):
    """Its values are noise. Chance may follow chance, and the turn may pass."""
    if not decisions and not is_chance:
        return pays(rng.uniform(-1, 1))
    node = {"reward": rng.uniform(-1, 1), "value": rng.uniform(-3, 3)}
    if is_chance:
        node["p"] = rng.permutation([0, *rng.uniform(0.1, 1, 2)]).tolist()
        return node | {"next": [random_tree(rng, decisions, rng.random() < 0.1) for _ in range(3)]}
    below = [random_tree(rng, decisions - 1, rng.random() < 0.8) for _ in range(2)]
    return node | {"next": below, "discount": rng.choice([1, 1, -1])}


@each_config
@pytest.mark.parametrize("exact", [False, True])
def test_a_fair_coin_stays_at_a_half_and_a_sure_gain_is_preferred(settings, exact):
    calls = [lottery((0.5, 1), (0.5, 0)), lottery((0.5, 0), (0.5, 1)), pays(0.7)]
    for simulations in (4, 5, 6, 7, 50):
        found = Dice({"next": calls}, exact=exact).search(simulations, settings)
        tried = found.visits[0] > 0
        assert found.q_values[0, tried] == pytest.approx(np.array([0.5, 0.5, 0.7])[tried])
    assert found.action == 2


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("odds", [5, 20, 50])
def test_a_rare_prize_counts_before_it_is_seen(odds, exact):
    door = lottery((1 - 1 / odds, 0), (1 / odds, 1.5 * odds))
    for simulations in (2, 4, 8, 16, 32):
        found = Dice({"next": [pays(1), door]}, exact=exact).search(simulations)
        assert found.action == 1
        assert found.q_values[0, 1] == pytest.approx(1.5)


def test_outcomes_are_taken_in_proportion_and_equals_in_order():
    model = Dice({"next": [lottery((1, 0), (0, 0), (3, 0), (3, 0), (1, 0))]})
    model.search(5)
    assert [edge for state, edge in model.asked if state == 1] == [2, 3, 0, 4]
    model.asked.clear()
    model.search(1 + 4 + 80)
    visits = np.bincount([state for state, _ in model.asked])[2:]  # an end leads to itself
    assert visits == pytest.approx([10, 0, 30, 30, 10], abs=1)


@each_config
def test_values_reach_expectimax_from_noise(settings):
    for seed in range(6):
        model = Dice(random_tree(np.random.default_rng(seed), 2), discount=(0.9, -1)[seed % 2])
        found = search(*compiled(model), SearchConfig(simulations=3000, **settings), **quiet(model))
        q = model.nodes[0]["q"]
        assert q[found.action[0]] > max(q) - 0.05
        assert found.q_values[0, found.action[0]] == pytest.approx(max(q), abs=0.08)
        returns = model.nodes[0]["value"] + found.visits[0] @ found.q_values[0]
        assert found.root_value[0] == pytest.approx(returns / 3001, abs=1e-5)


@each_config
def test_an_exact_model_proves_only_what_expectimax_finds(settings):
    for seed in range(8):
        tree = random_tree(np.random.default_rng(seed), 2)
        model = Dice(tree, discount=(0.9, -1)[seed % 2], exact=True, limit=(np.inf, 9)[seed > 3])
        q = np.array(model.nodes[0]["q"])
        for simulations in (6, 20, 500):
            model.asked.clear()
            found = model.search(simulations, settings)
            proven = found.proven_actions[0]
            assert found.q_values[0, proven] == pytest.approx(q[proven], abs=1e-5)
            assert len(set(model.asked)) == len(model.asked)
        assert found.proven
        assert (found.action[0], found.root_value[0]) == (
            q.argmax(),
            pytest.approx(q.max(), abs=1e-5),
        )


def test_samples_and_truncated_outcomes_prove_nothing():
    model = Dice({"next": [lottery((1, 1), (1, 3), value=0), pays(1)]}, exact=True)
    found = model.search(20, root=replace(model.predict([0]), sampled=True))
    assert (found.action[0], found.q_values.tolist()) == (0, [[2, 1]])
    assert (found.proven_actions.tolist(), found.proven[0]) == ([[False, True]], False)

    def truncating(*arguments):
        said = model(*arguments)
        return replace(said, truncated=said.state[0] == 3)

    cut = {"value": 5, "next": [pays(9)]}
    model = Dice({"next": [{"p": [1, 1], "next": [pays(1), cut]}]}, exact=True)
    found = search(truncating, model.predict([0]), SearchConfig(), discount=1)
    assert (found.q_values[0, 0], found.proven[0], len(model.asked)) == (3, False, 3)


def test_a_subtree_is_kept_through_chance():
    later = {"next": [lottery((1, 4), (3, 0), value=9), pays(0.5)]}
    model = Dice({"next": [{"p": [1], "next": [later]}]}, discount=0.5, exact=True)
    first = model.search(20)
    states = first.node_states(0)[0].tolist()
    for state, steps in ((2, 0), (1, 4)):  # a chance node is no root, so that search starts afresh
        model.asked.clear()
        kept = first.subtree(0, states.index(state))
        found = model.search(20, root=model.predict([2]), subtrees=[kept])
        assert (found.q_values.tolist(), len(model.asked)) == ([[1, 0.5]], steps)


@pytest.mark.parametrize("exact", [False, True])
def test_a_line_passes_through_the_likeliest_outcome(exact):
    likely = {"reward": 2, "discount": -1, "next": [pays(1), pays(4)]}
    twice = {"p": [1], "reward": 1, "next": [likely]}
    roll = {"p": [0.2, 0.8], "reward": 10, "next": [pays(0), twice]}
    line = Dice({"next": [pays(0), roll]}, exact=exact).search(200).principal_line(0)
    assert (line.actions.tolist(), line.rewards.tolist()) == ([1, 1], [13, 4])
    assert line.discounts.tolist() == [-1, 0]
    assert line.values[0] == pytest.approx(4, abs=0.1)


@pytest.mark.parametrize("choices", [(), (2,)])
def test_sampled_actions_meet_chance(backend, choices):
    """The first dimension is a stake, which is tripled once in two and otherwise lost."""

    def model(state, action, outcome):
        acts = outcome < 0
        assert torch.equal(acts, state[1] == 0)
        assert not action[~acts].any()
        stake = torch.where(acts, action[:, 0], state[0])
        return Prediction(
            state=(stake, acts.long()),
            value=torch.zeros_like(stake),
            policy=torch.ones(len(stake), 6),
            reward=torch.where(acts, -stake, 3 * stake * (outcome == 2)),
            discount=acts.float(),
            outcomes=acts[:, None] * torch.tensor([1.0, 0, 1]),
        )

    zeros = torch.zeros(2)
    root = Prediction(
        state=(zeros, zeros.long()),
        value=zeros,
        policy=torch.ones(2, 6),
        reward=zeros,
        outcomes=torch.zeros(2, 3),
    )
    config, rng = SearchConfig(simulations=24, candidates=4), np.random.default_rng(0)
    found = search(model, root, config, discount=0.9, continuous=True, choices=choices, rng=rng)
    assert found.q_values == pytest.approx(found.candidates[..., 0] / 2, abs=1e-6)


def test_a_compiled_model_grows_the_same_trees(backend):
    model = Dice(random_tree(np.random.default_rng(0), 3), discount=0.9)
    plain = model, model.predict([0])
    for settings in CONFIGS:
        config = SearchConfig(simulations=30, trust=0.8, **settings)
        one, other = (search(*m, config, **quiet(model)) for m in (plain, compiled(model)))
        assert (one.q_values == other.q_values).all()


def test_the_policys_step_to_an_afterstate_is_not_discounted():
    model = Dice({"next": [lottery((1, 4), reward=1)]})
    for start in ((model, model.predict([0])), compiled(model)):
        assert follow_policy(*start, 0.5, continuous=False) == 5


def test_trust_shrinks_each_correction():
    chain = {"value": 1, "next": [{"value": 2, "next": [pays(10)]}]}
    model = Dice({"next": [chain]})
    returns = 1, 1 + 0.5 * (2 - 1), 1 + 0.5 * (2 + 0.5 * (10 - 2) - 1)
    assert model.search(3, {"trust": 0.5}).q_values[0, 0] == returns[-1]

    def without_chance(state, action):
        return replace(model(state, action, action - 1), outcomes=None)

    root, config = (
        replace(model.predict([0]), outcomes=None),
        SearchConfig(simulations=3, trust=0.5),
    )
    found = search(without_chance, root, config, discount=1)
    assert found.q_values[0, 0] == pytest.approx(np.mean(returns))
    roll = {"next": [lottery((1, 2), (1, 6), value=1)]}
    assert Dice(roll).search(9, {"trust": 0.5}).q_values[0, 0] == 1 + 0.5 * (4 - 1)
    assert Dice(roll, exact=True).search(9, {"trust": 0}).q_values[0, 0] == 4


def test_with_no_trust_the_search_looks_one_step_ahead(backend):
    model = TableModel.random(actions=3)
    shallow, deep = (
        search(model, model.root(range(4)), SearchConfig(simulations=n, trust=t), discount=0.9)
        for n, t in ((3, 1), (40, 0))
    )
    assert deep.q_values == pytest.approx(shallow.q_values)


@pytest.mark.parametrize(
    ("at_root", "below", "cause"),
    [
        (torch.zeros(1), None, r"root's outcomes must be zeros, \[1, C\], not \(1,\)"),
        (torch.zeros(1, 0), None, "root's outcomes must be"),
        (torch.ones(1, 2), None, "outcomes.* 0"),
        (None, torch.ones(1, 2), r"outcomes have shape \(1, 2\), but the root declares 0"),
        (torch.zeros(1, 3), torch.ones(1, 2), "root declares 3"),
        (torch.zeros(1, 2), torch.tensor([[2, -1]]), "`outcomes` must be at least 0"),
        (torch.zeros(1, 2), torch.tensor([[1, np.nan]]), "NaN"),
    ],
)
def test_bad_outcomes_are_refused(backend, at_root, below, cause):
    root = replace(TableModel.random(actions=3).root([0]), outcomes=at_root)
    with pytest.raises(ValueError, match=cause):
        search(lambda *_: replace(root, outcomes=below), root, SearchConfig(), discount=1)


@pytest.mark.parametrize("trust", [-0.1, 1.1, np.nan])
def test_trust_is_a_share(trust):
    with pytest.raises(ValueError, match="trust"):
        SearchConfig(trust=trust)


def quiet(model):
    return {"discount": model.discount, "explore": False}


def compiled(model):
    """The model as a kernel over its tables, and its root."""
    said = model.predict(range(len(model.nodes)))
    after = [[*node["next"], *[s] * 9][:9] for s, node in enumerate(model.nodes)]
    tables = said.reward, said.value, said.legal_policy(), said.discount, said.outcomes
    program = np.array(after), *(table.numpy() for table in tables)
    root = ArrayRoot(
        (np.zeros((1, 1), np.float32),), program[2][:1], program[3][:1], model.outcomes
    )
    return CompiledModel(look_up, program), root


@lean_kernel
def look_up(program, states, ask, new, answer):
    after, rewards, values, policies, discounts, outcomes = program
    for i in range(len(ask[0])):
        s = after[int(states[ask[0][i], 0]), ask[1][i]]
        new[i, 0], answer[0][i], answer[1][i], answer[3][i] = s, rewards[s], values[s], discounts[s]
        for a in range(policies.shape[1]):
            answer[2][i, a] = policies[s, a]
        for a in range(outcomes.shape[1]):
            answer[4][i, a] = outcomes[s, a]


@pytest.mark.parametrize("exact", [False, True])
def test_a_blunder_that_was_only_tried_does_not_count_as_played(exact):
    """Rolling leads to a choice between 1 and -1, which beats a sure 0.9 at any depth."""

    def worth(value, depth):
        return {"p": [1], "next": [{"next": [worth(value, depth - 1)]} if depth else pays(value)]}

    again = {"next": [worth(1, 20), worth(-1, 20)]}
    model = Dice({"next": [{"p": [1], "next": [again]}, worth(0.9, 20)]}, exact=exact)
    for simulations in (12, 24, 48):
        found = model.search(simulations, {"c_scale": 0.5})
        assert found.q_values[0] == pytest.approx([1, 0.9], abs=1e-4)
