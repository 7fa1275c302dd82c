"""Games of two players as environments, and the checks of what they claim."""
