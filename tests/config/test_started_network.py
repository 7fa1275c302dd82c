"""What the `model` section takes from `start.weights`."""

from dataclasses import replace

from mullzero.runs.completing import training_config
from mullzero.runs.stored_agent import StoredAgent


def test_a_run_has_the_network_of_its_start_weights_whatever_its_budget(untrained):
    start, long = f"start.weights={untrained('cartpole')}", "budget.env_steps=100000"
    started, fresh = (training_config("cartpole", keys) for keys in ([start, long], [long]))
    assert started.model == training_config("cartpole").model
    assert {name for name, section in fresh if section != getattr(started, name)} == {
        "model",
        "start",
    }


def test_start_weights_give_another_task_only_their_sizes_whatever_its_budget(untrained):
    start = f"start.weights={untrained('cartpole', 'model.value_atoms=100')}"
    started = training_config("Acrobot-v1", [start, "budget.env_steps=100000"])
    assert started.model == training_config("Acrobot-v1", ["budget.env_steps=10000"]).model


def test_a_key_changes_only_itself_in_the_network_of_the_start_weights(untrained):
    keys = [f"start.weights={untrained('cartpole')}", "budget.env_steps=100000"]
    asked = training_config("cartpole", [*keys, "model.latent_size=8"]).model
    assert asked == training_config("cartpole").model.model_copy(update={"latent_size": 8})


def test_start_weights_of_the_rules_leave_a_learned_model_its_chance(untrained):
    path = untrained("openspiel/pig", "search.model=rules")
    keys = {"start.weights": str(path), "search.model": "learned"}
    assert training_config("openspiel/pig", keys).model.outcomes


def test_start_weights_bring_no_reconstruction(untrained):
    start = f"start.weights={untrained('cartpole', 'model.sketch_waves=3')}"
    assert training_config("cartpole", [start]).model == training_config("cartpole").model


def test_start_weights_bring_no_code(untrained):
    stored = StoredAgent.find(path := untrained("cartpole", "model.hidden_size=8"))
    model = stored.config.model.model_copy(update={"factory": "elsewhere:body"})
    replace(stored, config=stored.config.model_copy(update={"model": model})).save(path)
    assert training_config("cartpole", [f"start.weights={path}"]).model == stored.config.model
