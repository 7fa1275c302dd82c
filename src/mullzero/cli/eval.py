"""`mullzero eval`"""

import itertools
import json
import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import torch

from mullzero.agent.agent import load_planner, simulations_of
from mullzero.agent.evaluation import EpisodeRunner, Score
from mullzero.agent.matches import Rating, Tally
from mullzero.agent.opponents import RandomOpponent, load_opponent, needs_states
from mullzero.agent.scoring import fresh_episodes
from mullzero.agent.video import video_encoder, watchable_fps
from mullzero.base.files import write_atomically
from mullzero.base.output import check_free
from mullzero.data.versions import update_of
from mullzero.envs import human_normalized
from mullzero.runs.stored_agent import StoredAgent

_MATCH = (
    "Against {opponent}: won {wins}, drew {draws} and lost {losses}, for {points:.1%} of the "
    "points and a rating of {rating:+.0f} ±{rating_margin:.0f} beside it."
)
_PAIRS = (
    "In pairs of games, one random opening with each side: won {wins}, drew {draws} and lost "
    "{losses}. The opening alone may decide a single game."
)


def run(arguments: Namespace) -> int:
    if video := arguments.video:
        encode = video_encoder(video)
        check_free(video, overwrite=arguments.overwrite)
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(driver, "dummy")  # pygame needs no screen to draw
    stored = StoredAgent.find(arguments.path, arguments.weights)
    if not stored.spec.has_pictures:
        torch.set_num_threads(1)  # more would spend their time waiting for each other
    env, episodes = stored.config.env, arguments.episodes
    opponent_name = arguments.opponent or stored.config.evaluator.opponent
    opponent = load_opponent(opponent_name, env, stored.spec)
    tell = partial(print, file=sys.stderr, flush=True)
    states = needs_states(stored.config, opponent)
    open_runner = partial(EpisodeRunner, env, stored.spec, states=states, tell=tell)
    # Whatever the user's code prints is no part of the answer.
    with redirect_stdout(sys.stderr), open_runner() as runner:
        stored.check_spec(runner.pool.describe())
        planner = load_planner(stored, arguments.simulations, arguments.device, env)
        score = runner.score(planner, episodes, fresh_episodes(arguments.seed), opponent)
    report = _report(stored, score, arguments.simulations)
    if stored.spec.is_game:
        report["match"] = _match(
            score, opponent_name, has_openings=not isinstance(opponent, RandomOpponent)
        )
    print(json.dumps(report) if arguments.json else _in_words(report, env.id), flush=True)
    if video:
        fps = arguments.fps or watchable_fps(runner.steps / episodes)
        with redirect_stdout(sys.stderr), open_runner(filmed=True) as studio:
            studio.stalls = runner.stalls
            pictures = studio.film(planner, episodes, fresh_episodes(arguments.seed), opponent)
            write_atomically(
                video, encode(itertools.islice(pictures, arguments.seconds * fps), fps)
            )
        print(f"Wrote {video}", file=sys.stderr if arguments.json else sys.stdout)
    return 0


def _report(stored: StoredAgent, score: Score, simulations: int | None) -> dict[str, Any]:
    return {
        "mean_return": score.mean,
        "confidence_interval": score.interval,
        "human_normalized": human_normalized(stored.config.env, score.mean),
        "simulations": simulations_of(stored, simulations),
        "policy_alone": simulations is None and stored.policy_alone,
        "updates": update_of(stored.version),
        "returns": score.returns,
        "cut_episodes": score.cut,
        "info": score.info,
    }


def _match(score: Score, opponent: str, *, has_openings: bool) -> dict[str, Any]:
    tally = Tally.of(score.returns)
    rating = Rating(0, 0).after(tally).scalars("rating")
    match = {"opponent": opponent, **tally._asdict(), "points": tally.points, **rating}
    return match | {"pairs": Tally.of_pairs(score.returns)._asdict() if has_openings else None}


def _in_words(report: dict[str, Any], env_id: str) -> str:
    count, simulations = len(report["returns"]), report["simulations"]
    how = f"{simulations} simulation{'s' * (simulations > 1)}" if simulations else "no search"
    lines = [
        f"Mean return {report['mean_return']:.5g} over {count} episode{'s' * (count > 1)} of "
        f"{env_id}, with {how} and the weights of update {report['updates']:,}."
    ]
    if report["policy_alone"]:
        lines.append("In training's evaluation their policy did better alone than with the search.")
    if interval := report["confidence_interval"]:
        lines.append(f"95% confidence interval: {interval[0]:.5g} to {interval[1]:.5g}")
    if match := report.get("match"):
        lines.append(_MATCH.format_map(match))
        if match["pairs"]:
            lines.append(_PAIRS.format_map(match["pairs"]))
    if (normalized := report["human_normalized"]) is not None:
        lines.append(f"Human-normalised score: {normalized:.3f}")
    if cut := report["cut_episodes"]:
        lines.append(f"Cut off before their end: {cut} of the {count}")
    lines += [f"Mean info[{name!r}]: {mean:.5g}" for name, mean in report["info"].items()]
    return "\n".join(lines)
