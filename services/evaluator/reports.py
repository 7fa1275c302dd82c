"""Which weights get an evaluation, and what the run is told of it."""

from mullzero.data.versions import update_of
from mullzero.v1.param_server_pb2 import ReportEvaluationRequest

from .evaluator import Evaluation


def is_news(version: int, evaluated: int) -> bool:
    return version > evaluated and update_of(version) > 0


def report_of(evaluation: Evaluation) -> ReportEvaluationRequest:
    validation, fresh = evaluation.validation, evaluation.fresh
    return ReportEvaluationRequest(
        version=validation.weights.version,
        returns=validation.score.returns,
        target_reached=validation.target_reached,
        info=validation.score.info,
        matches=validation.matches,
        choice=validation.choice,
        fresh_returns=fresh.returns,
        fresh_info=fresh.info,
        fresh_policy_alone=fresh.policy_alone,
    )
