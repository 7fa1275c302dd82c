"""The search of one root, written the plain way: objects, recursion and the formulas in full."""

import math

import numpy as np
import torch


def softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


class Node:
    def __init__(self, prediction, logits, reward):
        self.prediction, self.logits, self.reward = prediction, logits, reward
        self.returns = [prediction.value.item()]
        self.children = {}

    @property
    def mean(self):
        return np.mean(self.returns)

    @property
    def visits(self):
        edges = range(len(self.logits))
        return np.array([len(self.children[a].returns) if a in self.children else 0 for a in edges])


class Oracle:
    """`candidates` [P, D] and `draws` [simulations, D] are the randomness of continuous actions."""

    def __init__(self, model, root, config, discount, logits, gumbel, candidates, draws):
        self.model, self.config, self.discount = model, config, discount
        self.tree_wide = config.q_normalization == "tree"
        self.root, self.gumbel = Node(root, logits, 0.0), gumbel
        self.candidates, self.draws = candidates, iter(draws)
        self.backed_up, self.below_root = [], []

    def run(self):
        """Returns the chosen edge and the policy."""
        if self.config.algorithm == "puct":
            for _ in range(self.config.simulations):
                self.visit(self.root, self.puct_edge(self.root, []))
            return None, self.root.visits / self.config.simulations
        self.halve()
        most_visited = np.flatnonzero(self.root.visits == self.root.visits.max())
        return self.ranked(most_visited)[0], softmax(self.root.logits + self.sigma(self.root))

    def halve(self):
        left = self.config.simulations
        pool = np.flatnonzero(np.isfinite(self.root.logits))
        size = count = min(self.config.candidates, len(pool))
        phases = max(1, math.ceil(math.log2(count)))
        while True:
            rounds = max(1, self.config.simulations // (phases * size))
            frozen = self.ranked(pool)
            for _ in range(rounds):
                done = []
                for _ in range(size):
                    if left == 0:
                        return
                    freeze = self.tree_wide or self.config.batch_rounds
                    ranking = [a for a in frozen if a in pool] if freeze else self.ranked(pool)
                    done.append(next(a for a in ranking if a not in done))
                    self.visit(self.root, done[-1])
                    left -= 1
                pool = sorted(done)
            size = min(count, max(2, size // 2))

    def ranked(self, edges):
        score = self.gumbel + self.root.logits + self.sigma(self.root)
        return sorted(edges, key=lambda a: -score[a])

    def visit(self, node, edge, path=()):
        """One simulation through `edge`. Returns the return from `node`."""
        if child := node.children.get(edge):
            path = [*path, node]
            gumbel = self.config.algorithm == "gumbel"
            next_edge = self.gumbel_edge(child) if gumbel else self.puct_edge(child, path)
            value = self.visit(child, next_edge, path)
        else:
            child = node.children[edge] = self.expand(node, edge)
            self.below_root.append(child)
            value = child.mean
        value = child.reward + self.discount * value
        node.returns.append(value)
        self.backed_up += [value, self.discount * value] if node is self.root else [value]
        return value

    def expand(self, node, edge):
        action = torch.tensor([edge])
        if self.model.continuous:
            mean, std = np.split(node.prediction.policy[0].numpy(), 2)
            drawn = np.tanh(mean + std * next(self.draws)).clip(-0.999, 0.999)
            action = torch.tensor(self.candidates[edge] if node is self.root else drawn)[None]
        prediction = self.model(node.prediction.state, action)
        logits = prediction.policy[0].double().numpy()
        if self.model.continuous:
            logits = np.zeros(self.config.inner_candidates)
        return Node(prediction, logits, prediction.reward.item())

    def q(self, child):
        return child.reward + self.discount * child.mean

    def completed_q(self, node):
        prior, mixed = softmax(node.logits), node.returns[0]
        if node.children:
            own, weight = mixed, node.visits.sum()
            if self.tree_wide:
                own, weight = node.mean, weight + 1
            tried_q = [self.q(child) for child in node.children.values()]
            average = np.average(tried_q, weights=prior[list(node.children)])
            mixed = (own + weight * average) / (1 + weight)
        return self.filled_q(node, mixed)

    def filled_q(self, node, untried):
        edges = range(len(node.logits))
        return np.array(
            [self.q(node.children[a]) if a in node.children else untried for a in edges]
        )

    def scaled(self, q, span):
        low, high = min(span, default=0), max(span, default=0)
        if self.tree_wide and high <= low:
            return q.clip(0, 1)
        return ((q - low) / max(high - low, self.config.q_range_floor)).clip(0, 1)

    def sigma(self, node):
        q = self.completed_q(node)
        gain = (self.config.c_visit + node.visits.max()) * self.config.c_scale
        return gain * self.scaled(q, self.backed_up if self.tree_wide else q)

    def gumbel_edge(self, node):
        total = node.visits.sum() + (2 if self.tree_wide else 1)
        return int(np.argmax(softmax(node.logits + self.sigma(node)) - node.visits / total))

    def puct_edge(self, node, ancestors):
        if self.tree_wide:
            inherited = []
            for above in [*ancestors, node]:
                terms = inherited + [self.q(child) for child in above.children.values()]
                inherited = [np.mean(terms or [0])]
            span, untried = [self.q(other) for other in self.below_root], inherited[0]
        else:
            span = [node.mean] + [self.q(child) for child in node.children.values()]
            untried = min(span)
        total, base = 1 + node.visits.sum(), self.config.puct_c_base
        weight = self.config.puct_c_init + math.log((total + base + 1) / base)
        curiosity = softmax(node.logits) * math.sqrt(total) / (1 + node.visits) * weight
        score = self.scaled(self.filled_q(node, untried), span) + curiosity
        return int(np.argmax(np.where(np.isfinite(node.logits), score, -np.inf)))
