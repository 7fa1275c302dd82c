"""What the evaluator makes of its episodes' returns."""

import pytest
from episodes import make_config, make_spec

from mullzero.agent.evaluation import EpisodeRunner
from mullzero.agent.opponents import AgentOpponent
from mullzero.data.weights import Published
from mullzero.planner.service_planner import ServicePlanner
from mullzero.services.evaluator.evaluator import Champion, Evaluator, advance


@pytest.fixture
def evaluator(monkeypatch):
    """Makes one whose returns come from a function of who plays, and whom."""

    def make(results, *, is_game=False, **keys):
        def play(_, planner, returns, rng, opponent):
            against = opponent.planner.held if isinstance(opponent, AgentOpponent) else None
            returns[:] = results(planner.held, against, len(returns))
            yield

        monkeypatch.setattr(EpisodeRunner, "play", play)
        monkeypatch.setattr(
            ServicePlanner, "use", lambda planner, weights: setattr(planner, "held", weights)
        )
        return Evaluator(make_config(**keys), make_spec().model_copy(update={"is_game": is_game}))

    return make


def evaluate(evaluator, version, champion=None):
    return advance(evaluator.evaluate(Published(version, b""), champion), bool)


@pytest.mark.parametrize(
    ("confirmation", "reached"),
    [([500, 490, 500, 500], True), ([400] * 4, False), ([500, 500, 500, 420], False)],
    ids=["confirmed", "lucky", "within its own noise"],
)
def test_a_good_evaluation_must_be_confirmed(evaluator, confirmation, reached):
    judge = evaluator(lambda _, __, count: confirmation if count == 100 else [500, 500])
    validation = evaluate(judge, 1).validation
    assert (validation.target_reached, validation.score.returns) == (reached, confirmation)


@pytest.mark.parametrize(("alone", "is_chosen"), [(65, True), (28, False), (10, False)])
def test_the_policy_plays_alone_only_if_it_does_better(evaluator, alone, is_chosen):
    best = evaluate(evaluator(lambda own, *_: [alone if own.policy_alone else 28]), 1).best
    assert (best.weights.policy_alone, best.score.mean) == (is_chosen, max(alone, 28))
    assert best.choice == {"search_return": 28, "policy_return": alone, "policy_alone": is_chosen}


def test_frequent_evaluations_play_both_ways_only_where_it_may_matter(evaluator):
    scores = {100: 5, 200: 4, 300: 6, 400: 1, 800: 1}
    judge = evaluator(lambda own, *_: [scores[own.version] * own.policy_alone])
    champion = Champion(Published(1, b""), {}, 5)
    validations = {version: evaluate(judge, version, champion).validation for version in scores}
    assert [n for n, each in validations.items() if "search_return" in each.choice] == [
        100,
        300,
        800,
    ]
    assert [each.score.mean for each in validations.values()] == list(scores.values())


def test_more_episodes_overturn_a_lucky_choice_and_others_give_the_score(evaluator):
    searched, alone = iter([9, 1]), iter([2, 3, 2.5])
    judge = evaluator(lambda own, *_: [next(alone if own.policy_alone else searched)])
    fresh = evaluate(judge, judge.last_update).fresh
    assert (fresh.policy_alone, fresh.returns) == (True, [2.5])


@pytest.mark.parametrize(("anew", "winner"), [(3, 2), (8, 1)])
def test_best_weights_whose_score_is_stale_are_scored_anew(evaluator, anew, winner):
    judge = evaluator(lambda own, *_: [anew if own.version == 1 else 5])
    best = evaluate(judge, 2, Champion(Published(1, b""), {}, None)).best
    assert (best.weights.version, best.score.mean) == (winner, max(anew, 5))


def games(wins):
    return [1] * wins + [0] * (100 - wins)


@pytest.mark.parametrize("policy_wins", [True, False])
def test_in_a_game_the_policy_also_plays_the_search(evaluator, policy_wins):
    match = [1 if policy_wins else -1] * 100
    judge = evaluator(lambda _, against, __: match if against else games(100), is_game=True)
    assert evaluate(judge, 1).best.weights.policy_alone == policy_wins


def test_a_game_with_its_rules_records_the_policys_score_and_always_searches(evaluator):
    judge = evaluator(lambda own, *_: games(90 if own.policy_alone else 80), is_game=True)
    judge._chooses = False
    choice = evaluate(judge, 1).best.choice
    assert choice == {"search_return": 0.8, "policy_return": 0.9, "policy_alone": 0}


@pytest.mark.parametrize(
    ("wins", "title_wins", "holder"),
    [([41, 0], 0, 1), ([41, 40], 0, 2), ([41, 34, 27, 20], 0, 2), ([41, 20], 30, 2)],
    ids=["never wins", "as good", "slides", "beats the champion"],
)
@pytest.mark.parametrize("restarts", [False, True])
def test_draws_take_no_title_for_weights_that_win_less(
    evaluator, wins, title_wins, holder, restarts
):
    def results(own, against, _):
        if against:
            return games(0 if own.policy_alone else title_wins)
        return games(wins[own.version - 1])

    judge, champion = evaluator(results, is_game=True), None
    for version in range(1, len(wins) + 1):
        evaluation = evaluate(judge, version, champion)
        matches = evaluation.validation.matches
        champion = Champion((evaluation.best or champion).weights, matches, 0)
        if restarts and version == 1:
            judge = evaluator(results, is_game=True)
    assert champion.weights.version == holder
    assert (matches["rating"] < matches["best_rating"]) == (holder < len(wins))
