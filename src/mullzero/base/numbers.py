"""Scores as people read them."""


def figure(number: float, digits: int = 4, sign: str = "") -> str:
    """Rounded first, or a number longer than its digits would get an exponent."""
    return format(float(f"{number:.{digits}g}"), f"{sign}.12g")
