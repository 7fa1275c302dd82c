"""Settings of the experiment trackers."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, field_validator

from mullzero.base.section import Section


class TrackingConfig(Section):
    """Where a run's settings, scalars, score and agent are [sent](tracking.md)."""

    wandb: bool | Literal["offline"] = False
    """Send them to Weights & Biases. `offline` keeps them in the run's folder, for `wandb sync`."""
    mlflow: bool | str = False
    """Send them to MLflow, at this tracking URI. `true`: at `MLFLOW_TRACKING_URI`, or else in
    `mlflow.db`."""
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")] = "mullzero"
    """W&B's project and MLflow's experiment."""
    wait_seconds: Annotated[NonNegativeFloat, Field(le=86_400)] = 30.0
    """The longest that the end of a run waits for a tracker."""

    @field_validator("mlflow")
    @classmethod
    def _check_uri(cls, uri: bool | str) -> bool | str:
        if isinstance(uri, str) and not re.match(r"\w[\w+-]*://|databricks$", uri):
            raise ValueError("Give true, or a URI such as http://host:5000 or sqlite:///mlflow.db")
        if isinstance(uri, str) and re.match(r"[^/]*//[^/]*:[^/]*@", uri):
            raise ValueError(
                "The config is stored in every exported agent, so it must hold no password. "
                "Give true, and the URI in MLFLOW_TRACKING_URI"
            )
        return uri
