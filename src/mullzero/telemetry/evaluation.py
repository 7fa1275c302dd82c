"""The metrics that the evaluator reports to the parameter server with each evaluation."""

CHOICE_METRICS = {
    "search_return": "Mean raw return of the latest weights with the search.",
    "policy_return": "That of their policy alone, on the same episodes.",
    "policy_alone": "1 if they play by their policy alone, which did better than the search.",
}

PAIR_METRICS = {
    "eval_pair_wins": "The share that they won of pairs of games: one opening, with each side.",
    "eval_pair_draws": "The share of those pairs that came out even.",
    "eval_pair_losses": "The share of them that they lost.",
}
