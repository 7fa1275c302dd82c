"""What to say about an id that names nothing."""

import difflib
import re
from collections.abc import Iterable

from mullzero.errors import UsageError


def unknown_id(env_id: str, known: Iterable[str]) -> UsageError:
    """Suggest the nearest known id: by its name first, then by its namespace and version."""
    wanted, known = _bare_name(env_id), list(known)
    names = difflib.get_close_matches(wanted, {_bare_name(other) for other in known}, n=1)
    namesakes = [other for other in known if _bare_name(other) in names]
    nearest = difflib.get_close_matches(env_id, namesakes, n=1, cutoff=0)
    hint = f"Did you mean {nearest[0]}?" if nearest else "For your own, write my_module:factory."
    return UsageError(f"There is no environment {env_id}. {hint}")


def _bare_name(env_id: str) -> str:
    return re.sub(r"^.*[/:]|(NoFrameskip|Deterministic)?[-_]v\d+$", "", env_id).lower()
