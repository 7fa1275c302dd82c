"""Features that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from mullzero.errors import UsageError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Around imports: if one fails, name the command that installs it."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{feature} needs the extra `{extra}` ({error}). "
            f'In the MullZero checkout, run: pip install ".[{extra}]"'
        ) from None
