"""A trained agent: acting, evaluating, explaining and exporting."""

from mullzero.agent.agent import Agent
from mullzero.agent.explanation import Explanation
from mullzero.agent.loading import load_agent

__all__ = ["Agent", "Explanation", "load_agent"]
