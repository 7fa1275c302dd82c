"""Settings of the experiment trackers."""

import re
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, ValidatorFunctionWrapHandler, field_validator

from mullzero.base.section import Section
from mullzero.config.secrets import conceal


class TrackingConfig(Section):
    """Where a run's settings, scalars, score and agent are [sent](tracking.md)."""

    wandb: bool | Literal["offline"] = False
    """Send them to Weights & Biases. `offline` keeps them in the run's folder, for `wandb sync`."""
    mlflow: bool | str = False
    """Send them to MLflow, at this tracking URI. `true`: at `MLFLOW_TRACKING_URI`, or else in
    `mlflow.db`."""
    project: str = "mullzero"
    """W&B's project and MLflow's experiment. Of a path, as Databricks needs, W&B takes the end."""
    wait_seconds: Annotated[NonNegativeFloat, Field(le=86_400)] = 30.0
    """The longest that the end of a run waits for a tracker."""

    @field_validator("wandb", mode="wrap")
    @classmethod
    def _check_mode(cls, mode: object, check: ValidatorFunctionWrapHandler) -> object:
        try:
            return check(mode)
        except ValueError:
            raise ValueError("Give true, false or offline") from None

    @property
    def wandb_project(self) -> str:
        return self.project.rpartition("/")[2]

    @field_validator("project")
    @classmethod
    def _check_project(cls, name: str) -> str:
        if not re.fullmatch(r"((/[^/]+)*/)?[^/\\#?%:]{1,128}", name):
            raise ValueError(
                "W&B takes a name of 1 to 128 characters, without / \\ # ? % or :. "
                "A path such as /Shared/ may come before it"
            )
        return name

    @field_validator("mlflow")
    @classmethod
    def _check_uri(cls, uri: bool | str) -> bool | str:
        if isinstance(uri, str) and not re.match(r"\w[\w+-]*://|file:|databricks$|\$\{", uri):
            raise ValueError("Give true, or a URI such as http://host:5000 or sqlite:///mlflow.db")
        return conceal(uri, "tracking.mlflow")
