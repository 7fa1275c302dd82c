"""Batched tree search over any model function."""

from mullzero.config.search import SearchConfig
from mullzero.search.model import Model, Prediction

__all__ = ["Model", "Prediction", "SearchConfig"]
