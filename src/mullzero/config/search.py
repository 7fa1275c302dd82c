"""Settings of the tree search."""

from typing import Literal

from pydantic import ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from mullzero.base.section import Fraction, ImportPath, Section


class SearchConfig(Section):
    """The arguments of `search()`, whose defaults give the published algorithms."""

    model: Literal["learned", "rules"] = "learned"
    """What an agent's search steps through: learned dynamics, as MuZero's does, or the
    environment's true rules, as AlphaZero's. OpenSpiel's games get `rules`."""

    algorithm: Literal["gumbel", "puct"] | ImportPath = "gumbel"
    """Gumbel search with sequential halving (EfficientZero V2), MuZero's pUCT, or
    [your own](extending.md) as `module:function`."""

    simulations: NonNegativeInt = 16
    """Positions that each search looks at. A run needs at least 1; `search()` also takes 0."""

    candidates: PositiveInt = 16
    """The most actions that Gumbel search compares at the root. Continuous ones are sampled."""

    batch_rounds: bool = False
    """Gumbel: simulate all remaining candidates in one call of the model. Much faster when few
    positions are searched at once."""

    q_normalization: Literal["node", "tree"] = "node"
    """Scale Q values to [0, 1] by their range at each node, or by their range in the whole tree,
    which gives softer policies."""

    q_range_floor: PositiveFloat = 0.1
    """A narrower range of Q values counts as this wide, so that noise is not taken for a gap."""

    uniform_prior: Fraction = 0.0
    """Discrete actions: the share of a uniform choice in the root's prior, so that the search can
    still overrule a policy that is certain."""

    trust: Fraction = 1.0
    """With a learned model: the share that an imagined position accepts of what the search finds
    below it, so that a line counts for less with each step in which the model may err."""

    c_visit: NonNegativeFloat = 50.0
    """Gumbel: a scaled Q value adds (c_visit + most visits) * c_scale times itself to a logit."""

    c_scale: NonNegativeFloat = 0.1
    """Gumbel: how much Q values count against the policy's logits. See `c_visit`."""

    puct_c_init: NonNegativeFloat = 1.25
    """pUCT: the weight of the prior against Q values."""

    puct_c_base: PositiveFloat = 19652.0
    """pUCT: the number of visits over which the weight of the prior grows."""

    dirichlet_alpha: PositiveFloat = 0.3
    """pUCT: the concentration of the noise in the root's prior."""

    dirichlet_fraction: Fraction = 0.25
    """pUCT: the share of noise in the root's prior."""

    widened_fraction: Fraction = 0.75
    """Continuous actions: the share of root candidates sampled from a widened policy."""

    std_magnification: PositiveFloat = 3.0
    """Continuous actions: the widened policy's standard deviation, as a multiple."""

    candidate_noise: NonNegativeFloat = 0.0
    """Continuous actions: the scale of the Gumbel noise on the root's candidates, while exploring.
    Where their values are all but equal, it leaves the choice to chance. In an evaluation, the
    policy's mode is a candidate and has this as a head start."""

    inner_candidates: PositiveInt = 2
    """Continuous actions: the number sampled at each node below the root."""

    rollout_steps: NonNegativeInt = 0
    """Continuous actions: in an evaluation, each simulation of a Gumbel search is a candidate that
    the policy follows up, for so many steps in all. Their weighted mean is played. 0 grows a tree,
    as training does, and as any search does with chance or the true rules."""

    @property
    def uses_rules(self) -> bool:
        return self.model == "rules"

    @property
    def plays_by_rollouts(self) -> bool:
        return self.rollout_steps > 0 and self.algorithm == "gumbel"


class SearchSection(SearchConfig):
    """How a position is searched."""

    model_config = ConfigDict(from_attributes=True)  # so that a `SearchConfig` will do

    simulations: NonNegativeInt = 8
    candidates: PositiveInt = 8
    batch_rounds: bool = True
    q_range_floor: PositiveFloat = 0.05
    uniform_prior: Fraction = 0.02
    c_scale: NonNegativeFloat = 0.15
    widened_fraction: Fraction = 0.5
    std_magnification: PositiveFloat = 2.0
