"""The search as tensor operations of fixed shapes, none of which waits for the device.

A walk from the root has no fixed length. So every node picks its edge at once, and pointer
doubling finds where the picks lead. A node also keeps the discounted rewards from each of its
ancestors, which makes a backup one step.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mullzero.data.actions import choice_runs
from mullzero.search.model import RULED_OUT, Model, Prediction, check_shapes, shapes_after
from mullzero.search.roots import ACTION_LIMIT
from mullzero.search.states import StatePool
from mullzero.search.tree import PRIOR_FLOOR, Rules


class Seeds(NamedTuple):
    """What the trees grow from, besides the root's prediction. Named as in `Tree`."""

    logits: Tensor  # [B, P]
    noisy_logits: Tensor  # [B, P]
    due: Tensor  # [B, N-1]
    rerank: Tensor  # [B, N-1]
    candidates: Tensor  # [B, P, D]
    draws: Tensor  # [B, N, D]


class Grown(NamedTuple):
    """The fields of `Tree` that a result is read from."""

    parent: Tensor
    edge: Tensor
    visits: Tensor
    reward: Tensor
    discount: Tensor
    mean: Tensor
    bounds: Tensor
    turns: Tensor
    action: Tensor


def grow_tensors(
    seeds: Seeds,
    rules: Rules,
    calls: tuple[range, ...],
    choices: tuple[int, ...],
    model: Model,
    root: Prediction,
) -> tuple[Grown, Tensor]:
    """Also returns whether all of each tree's predictions were finite, [B]."""
    tree, batch = _TensorTree(seeds, rules, choices, root.value), len(root.value)
    pool, prediction = StatePool(root.state, calls[-1].start), root
    for new in calls:
        rows, action = tree.descend(new)
        pool.append(prediction.state)
        prediction = model(pool.take(rows), action)
        check_shapes(prediction, shapes_after(root, len(new) * batch))
        given = prediction.discount
        discount = torch.ones_like(prediction.value) if given is None else given
        outputs = (prediction.reward, discount, prediction.value, prediction.legal_policy())
        for leaf, *output in zip(
            new, *(part.float().chunk(len(new)) for part in outputs), strict=True
        ):
            tree.store(leaf, *output)
            tree.back_up(leaf)
    return Grown(*(getattr(tree, name) for name in Grown._fields)), tree.finite


class _Edges(NamedTuple):
    """The edges of the first n nodes, each [B, n, W]."""

    exists: Tensor
    tried: Tensor
    prior: Tensor
    visits: Tensor
    q: Tensor


class _TensorTree:
    def __init__(
        self, seeds: Seeds, rules: Rules, choices: tuple[int, ...], root_value: Tensor
    ) -> None:
        batch, nodes, dimensions = seeds.draws.shape
        self.choice_runs = choice_runs(dimensions, choices)
        self.seeds, self.rules, self.root_width = seeds, rules, seeds.logits.shape[1]
        width, zeros = max(self.root_width, rules.inner_width), seeds.logits.new_zeros
        self.trees = torch.arange(batch, device=root_value.device)
        self.parent, self.edge = zeros((2, batch, nodes), dtype=torch.int64)
        self.reward, self.value, self.mean, self.visits = zeros((4, batch, nodes))
        self.discount = torch.ones_like(self.reward)
        self.child = zeros((batch, nodes, width), dtype=torch.int64)
        self.prior = zeros((batch, nodes, width))
        self.exists = zeros((nodes, width), dtype=torch.bool)
        self.turns, self.rank = torch.zeros_like(seeds.logits), seeds.noisy_logits
        self.gaussian, self.action = zeros((batch, nodes, 2 * dimensions)), seeds.draws.clone()
        self.bounds = torch.stack([zeros(batch) + math.inf, zeros(batch) - math.inf], 1)
        self.finite = seeds.logits.new_ones(batch, dtype=torch.bool)
        # [B, node, ancestor]: whether it is one, the discount from it, and the rewards since it.
        self.below, self.reach, self.earned = zeros((3, batch, nodes, nodes))

        self.exists[0, : self.root_width].fill_(True)
        self.exists[1:, : rules.inner_width].fill_(True)
        self.prior[:, 0, : self.root_width] = _priors(seeds.logits)
        self.prior[:, 1:, : rules.inner_width].fill_(1 / rules.inner_width)
        self.value[:, 0] = self.mean[:, 0] = root_value
        for ones in (self.visits[:, 0], self.below[:, 0, 0], self.reach[:, 0, 0]):
            ones.fill_(1)

    def descend(self, new: range) -> tuple[Tensor, Tensor]:
        """Add the `new` nodes. Returns the rows of their parents' states, and their actions."""
        edges = self._edges(new.start)
        if self.rules.gumbel:
            bonus = self._bonus(edges)
            picks = self._gumbel_scores(edges, bonus).argmax(2)
            fresh_rank = self.seeds.noisy_logits + bonus[:, 0, : self.root_width]
            self.rank = fresh_rank.where(self.seeds.rerank[:, new.start - 1, None], self.rank)
        else:
            picks = self._puct_scores(edges).argmax(2)
        ends = self._ends(picks)
        for node in new:
            first = self._halving_edge(node) if self.rules.gumbel else picks[:, 0]
            self._attach(node, first, picks, ends)
        rows = self.parent[:, new.start : new.stop] * len(self.trees) + self.trees[:, None]
        actions = (self.action if self.action.shape[2] else self.edge)[:, new.start : new.stop]
        # A copy, as the model may write to its arguments.
        return rows.T.flatten(), torch.cat(actions.unbind(1))

    def store(
        self, leaf: int, reward: Tensor, discount: Tensor, value: Tensor, policy: Tensor
    ) -> None:
        self.reward[:, leaf], self.discount[:, leaf], self.value[:, leaf] = reward, discount, value
        self.finite &= reward.isfinite() & value.isfinite() & policy.isfinite().all(1)
        self.finite &= discount.isfinite()
        if self.action.shape[2]:
            self.gaussian[:, leaf] = policy
        else:
            self.prior[:, leaf] = _priors(policy)

    def back_up(self, leaf: int) -> None:
        parent, discount = (self.trees, self.parent[:, leaf]), self.rules.discount * self.discount
        self.earned[:, leaf] = self.earned[parent] + self.reach[parent] * self.reward[:, leaf, None]
        self.reach[:, leaf] = self.reach[parent] * discount[:, leaf, None]
        self.below[:, leaf] = self.below[parent]
        self.reach[:, leaf, leaf].fill_(1)
        self.below[:, leaf, leaf].fill_(1)
        on_path = self.below[:, leaf]
        returns = self.earned[:, leaf] + self.reach[:, leaf] * self.value[:, leaf, None]
        self.visits += on_path
        self.mean += on_path * (returns - self.mean) / self.visits.clamp(min=1)
        if self.rules.tree_wide and self.rules.gumbel:
            low, high = _span(self.reward + discount * returns, on_path > 0)
            low, high = low.minimum(self.bounds[:, :1]), high.maximum(self.bounds[:, 1:])
            self.bounds = torch.cat([low, high], 1)
        elif self.rules.tree_wide:
            q = (self.reward + discount * self.mean)[:, 1 : leaf + 1]
            self.bounds = torch.stack([q.amin(1), q.amax(1)], 1)

    def _edges(self, nodes: int) -> _Edges:
        child = self.child[:, :nodes]
        tried, discount = child > 0, self.rules.discount * self.discount
        visits, q = (
            per_node.gather(1, child.flatten(1)).view(child.shape) * tried
            for per_node in (self.visits, self.reward + discount * self.mean)
        )
        return _Edges(self.exists[:nodes], tried, self.prior[:, :nodes], visits, q)

    def _bonus(self, edges: _Edges) -> Tensor:
        """σ(Q), where untried edges get a mix of the node's value and of its children's Q."""
        rules, nodes = self.rules, edges.q.shape[1]
        own = (self.mean if rules.tree_wide else self.value)[:, :nodes, None]
        weight = self.visits[:, :nodes, None] - 1 + rules.tree_wide
        prior = edges.prior * edges.tried
        mass = prior.sum(2, keepdim=True)
        children = (prior / mass * edges.q).sum(2, keepdim=True)
        mixed = ((own + weight * children) / (1 + weight)).where(mass > 0, own)
        q = edges.q.where(edges.tried, mixed)
        gain = (rules.c_visit + edges.visits.amax(2, keepdim=True)) * rules.c_scale
        return gain * self._to_unit(q, *_span(q, edges.exists))

    def _gumbel_scores(self, edges: _Edges, bonus: Tensor) -> Tensor:
        visits = self.visits[:, : bonus.shape[1], None] + self.rules.tree_wide
        scores = (edges.prior.log() + bonus).softmax(2).sub(edges.visits / visits)
        return scores.masked_fill(edges.prior == 0, -math.inf)

    def _puct_scores(self, edges: _Edges) -> Tensor:
        rules, nodes = self.rules, edges.q.shape[1]
        mean, visits = self.mean[:, :nodes, None], self.visits[:, :nodes, None]
        low, high = _span(edges.q, edges.tried)
        low, high = low.minimum(mean), high.maximum(mean)
        untried_q = self._inherited_q(edges)[..., None] if rules.tree_wide else low
        growth = ((visits + rules.puct_c_base + 1) / rules.puct_c_base).log()
        curiosity = visits.sqrt() * (rules.puct_c_init + growth)
        scores = self._to_unit(edges.q.where(edges.tried, untried_q), low, high)
        scores += curiosity * edges.prior / (1 + edges.visits)
        return scores.masked_fill(edges.prior == 0, -math.inf)

    def _inherited_q(self, edges: _Edges) -> Tensor:
        """At each node, the mean of its children's Q and of this same quantity at its parent."""
        nodes = edges.q.shape[1]
        terms = edges.tried.sum(2)
        terms[:, 1:] += 1
        share = terms.clamp(min=1).reciprocal()
        q, above = edges.q.sum(2) * share, self.parent[:, :nodes]
        share[:, 0].fill_(0)
        for _ in range(nodes.bit_length()):
            q = q + share * q.gather(1, above)
            share, above = share * share.gather(1, above), above.gather(1, above)
        return q

    def _to_unit(self, q: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Map Q to [0, 1], given its range at each node."""
        if self.rules.tree_wide:
            low, high = self.bounds[:, None, :1], self.bounds[:, None, 1:]
        scaled = (q - low) / (high - low).clamp(min=self.rules.q_range_floor)
        return (scaled.where(high > low, q) if self.rules.tree_wide else scaled).clamp(0, 1)

    def _ends(self, picks: Tensor) -> Tensor:
        """The node at which a walk from each node meets an untried edge."""
        nodes = picks.shape[1]
        child = self.child[:, :nodes].gather(2, picks[..., None])[..., 0]
        ends = child.where(child > 0, torch.arange(nodes, device=picks.device))
        for _ in range(nodes.bit_length()):
            ends = ends.gather(1, ends)
        return ends

    def _halving_edge(self, new: int) -> Tensor:
        waiting = self.turns != self.seeds.due[:, new - 1, None]
        return self.rank.masked_fill(waiting, -math.inf).argmax(1)

    def _attach(self, new: int, first: Tensor, picks: Tensor, ends: Tensor) -> None:
        """Hang node `new` at the end of the walk that leaves the root by edge `first`."""
        # The clamps matter only after a NaN, which is reported once the trees have grown.
        first = first.clamp(max=self.root_width - 1)
        child = self.child[self.trees, 0, first].clamp(max=ends.shape[1] - 1)
        parent = ends[self.trees, child] * (child > 0)
        edge = picks[self.trees, parent].where(child > 0, first)
        self.turns.scatter_add_(1, first[:, None], torch.ones_like(self.turns[:, :1]))
        self.child.flatten(1).scatter_(1, (parent * self.child.shape[2] + edge)[:, None], new)
        self.parent[:, new], self.edge[:, new] = parent, edge
        if self.action.shape[2]:
            mean, std = self.gaussian[self.trees, parent].chunk(2, 1)
            drawn = (mean + std * self.action[:, new]).tanh().clamp(-ACTION_LIMIT, ACTION_LIMIT)
            for span, count in self.choice_runs:
                scores = torch.unflatten(mean[:, span] + self.action[:, new, span], 1, (-1, count))
                best = scores.argmax(2, keepdim=True)
                drawn[:, span] = torch.zeros_like(scores).scatter_(2, best, 1).flatten(1)
            candidate = self.seeds.candidates[self.trees, first]
            self.action[:, new] = drawn.where(child[:, None] > 0, candidate)


def _priors(logits: Tensor) -> Tensor:
    is_open = (logits > RULED_OUT) | (logits == logits.amax(1, keepdim=True))
    return logits.softmax(1).clamp(min=PRIOR_FLOOR) * is_open


def _span(q: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and highest Q along the last axis, among those that count."""
    low = q.masked_fill(~counts, math.inf).amin(-1, keepdim=True)
    return low, q.masked_fill(~counts, -math.inf).amax(-1, keepdim=True)
