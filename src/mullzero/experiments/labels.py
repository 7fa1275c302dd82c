"""Which runs are seeds of one setting, and what to call it."""

from collections.abc import Sequence

from mullzero.config.loading import Keys, flatten
from mullzero.experiments.gathering import Found
from mullzero.experiments.plan import settings, spoken
from mullzero.migrations import with_predated
from mullzero.runs.record import differing, is_operational

_MOST_KEYS = 4


def by_setting(runs: Sequence[Found]) -> dict[str, list[Found]]:
    """Labelled by the overrides that not all share, and by more where unlike runs would mix."""
    shared = shared_overrides(runs)
    labels = {id(run): _own_overrides(run, shared) for run in runs}
    # What else may set a run apart from its peers.
    for facet in (_source, _commit, _config, _code, _place, _namesake):
        peers: dict[tuple[str, str], list[Found]] = {}
        for run in runs:
            peers.setdefault((run.entry.env, labels[id(run)]), []).append(run)
        if not (mixed := list(filter(_is_mixed, peers.values()))):
            break
        for some in mixed:
            texts = [facet(run, some) for run in some]
            if len(set(texts)) > 1:
                for run, text in zip(some, texts, strict=True):
                    labels[id(run)] = f"{labels[id(run)]} {text}".strip()
    groups: dict[str, list[Found]] = {}
    for run in runs:
        groups.setdefault(labels[id(run)], []).append(run)
    return dict(sorted(groups.items(), key=lambda setting: _natural(setting[0])))


def shared_overrides(runs: Sequence[Found]) -> Keys:
    first, *others = (run.entry.overrides for run in runs)
    return {k: v for k, v in first.items() if all(other.get(k, ...) == v for other in others)}


def _own_overrides(run: Found, shared: Keys) -> str:
    """In one spelling, however they were typed."""
    own = {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in sorted(run.entry.overrides.items())
        if key not in (*shared, "env.id")
    }
    return spoken(f"trial {run.entry.trial.number}" if run.entry.trial else "", own)


def _is_mixed(runs: Sequence[Found]) -> bool:
    has_a_seed_twice = len({run.entry.seed for run in runs}) < len(runs)
    has_an_edit = len({run.entry.code for run in runs} - {None}) > 1
    return has_a_seed_twice or has_an_edit or bool(_varied(runs))


def _varied(runs: Sequence[Found]) -> list[str]:
    """Those that change what is learned come first."""
    first, *others = (_keys(run) for run in runs)
    keys = {key for other in others for key in differing(first, other)}
    return sorted(keys, key=lambda key: (is_operational(key), key))


def _keys(run: Found) -> Keys:
    """A key that is newer than a run does not set it apart."""
    return settings(flatten(with_predated(run.entry.config)))


def _source(run: Found, _: Sequence[Found]) -> str:
    return run.entry.source


def _commit(run: Found, _: Sequence[Found]) -> str:
    return f"at {run.entry.commit}" if run.entry.commit else ""


def _config(run: Found, peers: Sequence[Found]) -> str:
    config, keys = _keys(run), _varied(peers)
    return spoken("", {key: config.get(key) for key in keys}) if len(keys) <= _MOST_KEYS else ""


def _code(run: Found, _: Sequence[Found]) -> str:
    return f"code {run.entry.code}" if run.entry.code else ""


def _place(run: Found, _: Sequence[Found]) -> str:
    return f"in {run.place}"


def _namesake(run: Found, peers: Sequence[Found]) -> str:
    """The last resort: the name of the first run with this config."""
    return next(f"like {peer.entry.name}" for peer in peers if not _varied([peer, run]))


def _natural(label: str) -> list[tuple[float, str]]:
    """So that 8 comes before 16."""
    parts = []
    for part in label.replace("=", " ").split():
        try:
            parts.append((float(part), ""))
        except ValueError:
            parts.append((float("inf"), part))
    return parts
