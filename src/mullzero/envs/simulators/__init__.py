"""An environment's true rules, for the search to step through."""

from mullzero.envs.simulators.check import checked_rules
from mullzero.envs.simulators.opening import open_simulator
from mullzero.envs.simulators.simulator import USUAL_OUTCOMES, Positions, Simulator, State
from mullzero.envs.states.taking import state_of

__all__ = [
    "USUAL_OUTCOMES",
    "Positions",
    "Simulator",
    "State",
    "checked_rules",
    "open_simulator",
    "state_of",
]
