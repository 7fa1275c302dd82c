"""Batched tree search over any model function."""

from mullzero.config.search import SearchConfig
from mullzero.search.model import Model, Prediction
from mullzero.search.result import PrincipalLine, SearchResult
from mullzero.search.run import search

__all__ = ["Model", "Prediction", "PrincipalLine", "SearchConfig", "SearchResult", "search"]
