"""One environment under a config's protocol: repeats, limits, lives and checks."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from gymnasium.spaces import Box

from mullzero.base.slow import told_while_slow
from mullzero.config.env import EnvConfig, atari_game
from mullzero.data.actions import are_legal
from mullzero.data.records import Array
from mullzero.envs.blame import blame, simulated
from mullzero.envs.contract import checked_reset, checked_step
from mullzero.envs.families.loading import copy_of, has_time_limit, load, load_function, time_limit
from mullzero.envs.games.game import Game, check_game
from mullzero.envs.games.openspiel import OpenSpielEnv
from mullzero.envs.games.symmetries import symmetries_of
from mullzero.envs.games.trial_games import check_by_play
from mullzero.envs.running_statistics import refuse_running_statistics
from mullzero.envs.spaces.description import spec_of
from mullzero.envs.spaces.masks import mask_source, masks_in_info
from mullzero.envs.spaces.own_actions import OwnAction
from mullzero.envs.spaces.translator import Translator
from mullzero.envs.states.layers import Layers, generators_of, offers_rules
from mullzero.envs.states.sampling import Move, Sampler
from mullzero.envs.states.snapshot import Snapshot
from mullzero.envs.states.taking import as_users_have_it
from mullzero.envs.trials import find_traits, short_episode
from mullzero.errors import MullZeroError, UsageError
from mullzero.spec import EnvSpec

DEFAULT_EVAL_STEPS = 10_000
_ATARI_NOOP = 0


@dataclass(slots=True)
class Observation:
    frame: Array  # a fresh array of the spec's frame shape and dtype
    legal: Array | None  # bool [A]; None if there is no mask, or the game is over
    replaced: int = 0  # readings in it that were not finite
    mover: int = 0  # in a game, the player whose view this is
    state: bytes | None = None  # for a `Simulator`, if it was asked to `keep_states`


@dataclass(slots=True)
class Transition:
    observation: Observation
    reward: float  # to train on
    raw_reward: float  # to report
    terminated: bool
    truncated: bool  # never together with `terminated`
    game_over: bool  # the episode ended, and not by a lost life that the game outlasts
    info: dict[str, Any] = field(default_factory=dict)  # the environment's own, not a copy
    hit_default_limit: bool = False  # of evaluation, which nobody chose
    turn: int = 1  # who acts next: 1 the same player, -1 the other, 0 nobody
    steps_left: float = math.inf  # until it is cut; inf if it has a time limit of its own


class Environment:
    """Gives frames and takes the agent's actions. It neither resets itself nor stacks frames."""

    def __init__(
        self,
        config: EnvConfig,
        *,
        seed: int,
        training: bool,
        render: bool = False,
        like: Any = None,
    ) -> None:
        """`like` is a user's own environment, to be copied where `config.id` would be built."""
        self._config = config
        try:
            with told_while_slow(f"Building the environment {config.id}"):
                self._simulator = (
                    simulated(load, config, render=render or config.pixels)
                    if like is None
                    else simulated(copy_of, like, config.id)
                )
        except Exception as error:
            raise blame(self._config.id, error, "while being built") from error
        self.game = self._simulator if isinstance(self._simulator, Game) else None
        try:
            self.recast(config, seed=seed, training=training)
        except MullZeroError:
            self.close()
            raise

    def recast(self, config: EnvConfig, *, seed: int, training: bool) -> None:
        """Start afresh in the same simulator, under a config that is `built_from` the same."""
        self._config, self._env = config, self._simulator
        self._seed: int | None = seed
        self._is_atari = atari_game(config.id) is not None
        # Atari skips frames itself, because it takes the maximum of the last two.
        self._repeat = 1 if self._is_atari else config.action_repeat
        self._clips = training and config.clip_rewards
        self._ends_on_life_loss = training and config.end_on_life_loss
        self._steps = 0  # decisions in this game
        self._lives = 0
        self._resume_from: Observation | None = None
        self._unreported_reward = 0.0
        self._keeps_states = self._is_simulating = False
        try:
            masks = mask_source(config, self._env.observation_space, self._env)
            self.spec = spec_of(config, self._observation_space(), self._env.action_space, masks)
            self.spec = self._with_rules(self._as_game(self.spec))
            self._env = masks_in_info(self._env, self.spec.mask_source)
        except Exception as error:
            raise blame(self._config.id, error, "while being built") from error
        self._translator = Translator(self.spec, config.replace_non_finite)
        self._latest: Array | None = None  # a frame, kept if its readings may be needed again
        limit = (config.max_episode_steps or math.inf) if training else self._eval_limit()
        self._limit, self._has_default_limit = limit or DEFAULT_EVAL_STEPS, not limit
        self._has_own_limit = has_time_limit(self._env)

    def reset(self, *, seed: int | None = None) -> Observation:
        """Start an episode: a new game, unless the last episode only lost a life."""
        seed, self._seed = self._seed if seed is None else seed, None
        resume_from, self._resume_from = self._resume_from, None
        try:
            if seed is None and resume_from and (observation := self._resume(resume_from)):
                return self._with_state(observation)
            seed = None if seed is None else int(seed)
            raw, info = checked_reset(simulated(self._env.reset, seed=seed))
            self._steps, self._lives, self._shown = 0, info.get("lives", 0), (raw, info)
            return self._with_state(self._observe(raw, info.get("action_mask")))
        except Exception as error:
            raise blame(self._config.id, error, "at reset") from error

    def step(self, action: int | Array | OwnAction) -> Transition:
        action, own = action if isinstance(action, OwnAction) else (action, None)
        self._steps += 1
        mover = self._mover()
        try:
            raw, reward, terminated, truncated, info = self._act(action, own)
            self._shown = raw, info
            is_cut = self._steps >= self._limit and not (terminated or truncated)
            truncated = truncated or is_cut
            game_over = terminated or truncated
            if game_over and self.game and not self._is_simulating:
                self.game.check_end(is_cut=not terminated)
            observation = self._observe(raw, None if game_over else info.get("action_mask"), action)
            lives_before, self._lives = self._lives, info.get("lives", 0)
            self._with_state(observation)
        except Exception as error:
            raise blame(self._config.id, error, f"at step {self._steps} of an episode") from error
        # Some games show no lives for a few frames before they end by themselves.
        if self._ends_on_life_loss and 0 < self._lives < lives_before:
            terminated = True
            self._resume_from = None if game_over else observation
        raw_reward, self._unreported_reward = reward + self._unreported_reward, 0.0
        if self._clips:
            reward = float((reward > 0) - (reward < 0))
        truncated = truncated and not terminated
        endings = terminated, truncated, game_over
        hit_default = is_cut and self._has_default_limit
        turn = 0 if terminated else 1 if observation.mover == mover else -1
        left = math.inf if self._has_own_limit else self._limit - self._steps
        return Transition(observation, reward, raw_reward, *endings, info, hit_default, turn, left)

    def keep_states(self) -> None:
        """Give each observation its `state`, until it is recast."""
        self._keeps_states = True

    def state(self) -> bytes:
        try:
            lives = self._lives if self._config.end_on_life_loss else 0
            saved = simulated(self._layers.save)
            return Snapshot(saved, self._steps, self._mover(), lives).encode()
        except Exception as error:
            raise blame(self._config.id, error, "while giving its state") from error

    def simulate(self, moves: Sequence[Move]) -> list[list[Transition]]:
        """The samples of each move, or only one if it draws nothing. Reset it once before.

        Rewards and endings are training's, since values are. It can play no episode afterwards.
        """
        self._keeps_states = self._is_simulating = True
        self._clips = self._config.clip_rewards
        self._ends_on_life_loss = self._config.end_on_life_loss
        return self._sampler.outcomes(moves, self._restore, self._bare_step)

    def reseed(self, seed: int) -> None:
        """Its generators, and the global ones, as for a `Move` of one sample."""
        generators_of(self._simulator).reseed(seed)

    def traits(self) -> dict[str, int]:
        """It may play, so reset after."""
        limits = math.ceil(time_limit(self._env) / self._repeat), self._config.max_episode_steps
        decisions = min(filter(None, limits), default=0)
        return {"time_limit": decisions, **find_traits(self, self._config)}

    def unsaved(self) -> list[str]:
        return self._layers.unsaved()

    def check(self, *, for_training: bool) -> None:
        """Refuse what would be scored wrongly, or learned wrongly. It may play, so reset after."""
        refuse_running_statistics(self._config.id, self._simulator, partial(short_episode, self))
        if self.game:
            check_by_play(self, for_training=for_training)

    def suggest(self, simulations: int, seed: int) -> int:
        """In a game, the move of OpenSpiel's MCTS bot."""
        assert self.game
        return self.game.suggest(simulations, seed)

    def show(self, names: Iterable[str]) -> dict[str, Any]:
        """Those that are named of the things that a user's own loop would have in hand."""
        (raw, info), env = self._shown, self._simulator
        shown = {"observation": raw, "info": info, "action_mask": info.get("action_mask")}
        shown |= {"action_space": env.action_space, "env": as_users_have_it(env)}
        return {name: shown[name] for name in names}

    def render(self) -> Array:
        """uint8 [H, W, 3]. The environment must have been built with `render=True`."""
        try:
            picture: Any = simulated(self._env.render)
        except Exception as error:
            raise blame(self._config.id, error, "while rendering") from error
        if np.ndim(picture) != 3:
            raise UsageError(
                f"Environment {self._config.id} gives no picture. It must accept "
                'render_mode="rgb_array" and return an [H, W, 3] array from render().'
            )
        return np.array(picture, np.uint8)

    def close(self) -> None:
        with suppress(SystemExit):  # as after pygame.quit()
            self._simulator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _layers(self) -> Layers:
        return Layers(self._simulator)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(generators_of(self._simulator))

    def _restore(self, move: Move) -> None:
        layers, self._steps, mover, self._lives = Snapshot.decode(move.state)
        self._latest = move.frame
        try:
            if self.game:
                self.game.rewind(mover)
            simulated(self._layers.restore, layers, self._steps * self._repeat)
        except Exception as error:
            raise blame(self._config.id, error, "while restoring a state") from error

    def _bare_step(self, action: int | Array) -> Transition:
        step = self.step(action)
        step.info = {}  # which may not cross to another process
        return step

    def _with_state(self, observation: Observation) -> Observation:
        if self._keeps_states:
            observation.state = self.state()
        return observation

    def _with_rules(self, spec: EnvSpec) -> EnvSpec:
        if isinstance(env := self._simulator, OpenSpielEnv):
            hides = env.hides_something()
            found = {
                "rules": None if hides else "openspiel",
                "has_chance": hides or env.has_chance(),
            }
            return spec.model_copy(update=found)
        return spec.model_copy(update={"rules": "methods"}) if offers_rules(env) else spec

    def _as_game(self, spec: EnvSpec) -> EnvSpec:
        config = self._config
        if not self.game:
            if config.symmetries:
                raise UsageError(f"{config.id} is no game of two players, so unset env.symmetries.")
            return spec
        check_game(config, spec)
        function = load_function("env.symmetries", config.symmetries) if config.symmetries else None
        symmetries = symmetries_of(function, spec) if function else ()
        return spec.model_copy(update={"is_game": True, "symmetries": symmetries})

    def _mover(self) -> int:
        return self.game.mover if self.game else 0

    def _observation_space(self) -> Any:
        if not self._config.pixels:
            return self._env.observation_space
        simulated(self._env.reset, seed=self._seed)
        return Box(0, 255, self.render().shape, np.uint8)

    def _eval_limit(self) -> float | None:
        if self._config.eval_max_episode_steps:
            return self._config.eval_max_episode_steps
        if has_time_limit(self._env):
            return math.inf
        return self._config.max_episode_steps

    def _act(
        self, action: int | Array, own: Any = None
    ) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Repeat an action, for as long as the game lasts and the action stays legal."""
        total = 0.0
        for remaining in reversed(range(self._repeat)):
            played = self._translator.action(action) if own is None else own
            result = simulated(self._env.step, played)
            raw, reward, terminated, truncated, info = checked_step(result)
            total += reward
            if terminated or truncated or not remaining:
                break
            legal = self._translator.legal(info.get("action_mask"))
            if legal is not None and not are_legal(np.array([action]), legal[None])[0]:
                break
        return raw, total, terminated, truncated, info

    def _resume(self, observation: Observation) -> Observation | None:
        """Where the game goes on after a lost life, or None if it turns out to be over."""
        if not self._is_atari:
            return Observation(observation.frame.copy(), observation.legal)
        raw, reward, terminated, truncated, info = self._act(_ATARI_NOOP)
        self._lives, self._unreported_reward = info["lives"], reward
        return None if terminated or truncated else self._observe(raw, None)

    def _observe(self, raw: Any, mask: Any, action: Any = None) -> Observation:
        translator, before = self._translator, self._translator.replaced
        frame = translator.frame(
            self.render() if self._config.pixels else raw, action, self._latest
        )
        if self._config.replace_non_finite == "previous":
            self._latest = frame.copy()
        replaced = translator.replaced - before
        return Observation(frame, translator.legal(mask), replaced, self._mover())
