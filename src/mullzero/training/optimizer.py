"""SGD, Adam and AdamW over one flat tensor.

These are the fused kernels of `torch.optim`, which itself would import the compiler stack.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mullzero.config.training import OptimizerConfig
from mullzero.training.flat import FlatLayout

BETA_2 = 0.999
EPSILON = 1e-8


class FlatOptimizer:
    """Makes the parameters views of `weights`, and their `.grad` views of `gradient`."""

    def __init__(self, parameters: Sequence[nn.Parameter], config: OptimizerConfig) -> None:
        self._parameters = parameters
        self._config = config
        self.layout = FlatLayout(parameters, parameters[0].device)
        self.weights = self.layout.adopt(parameters)
        self.gradient = torch.zeros_like(self.weights)
        for parameter, gradient in zip(parameters, self.layout.views(self.gradient), strict=True):
            parameter.grad = gradient
        names = ["momentum"] if config.optimizer == "sgd" else ["mean", "square"]
        self.state = {name: torch.zeros_like(self.weights) for name in names}
        if config.average_updates > 1:
            self.state["average"] = self.weights.clone()
        self._matrices: Tensor | None = None
        if config.decay_matrices_only:
            marks = [torch.full_like(each, each.ndim > 1) for each in parameters]
            self._matrices = self.layout.join(marks)
        self._update, self._excess = self.weights.new_ones(()), self.weights.new_ones(())

    def averaged(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The same tensors, with each view of `weights` replaced by that of their average."""
        average, memory = self.state.get("average", self.weights), self.weights.untyped_storage()
        return {
            name: average.as_strided(x.shape, x.stride(), x.storage_offset())
            if x.untyped_storage().data_ptr() == memory.data_ptr()
            else x
            for name, x in tensors.items()
        }

    def differentiate(self, loss: Tensor) -> None:
        """Replace `gradient` by that of the loss."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self.layout.join(gradients, out=self.gradient)

    def gradient_norm(self) -> Tensor:
        return self.gradient.dot(self.gradient).sqrt()

    def step(self, rate: float, update: int, gradient_norm: float) -> None:
        """Clip and apply the gradient. Updates count from 1."""
        config = self._config
        self._excess.fill_(max(1.0, (gradient_norm + 1e-6) / config.max_gradient_norm))
        decay = config.weight_decay
        if self._matrices is not None:
            self.weights.addcmul_(self.weights, self._matrices, value=-rate * decay)
            decay = 0.0
        weights, gradient = [self.weights], [self.gradient]
        shared: dict[str, Any] = {
            "lr": rate,
            "weight_decay": decay,
            "grad_scale": self._excess,
            "maximize": False,
        }
        if config.optimizer == "sgd":
            velocity = [self.state["momentum"]] if config.momentum else []
            shared |= {"dampening": 0, "nesterov": False, "is_first_step": False}
            torch._fused_sgd_(weights, gradient, velocity, momentum=config.momentum, **shared)
        else:
            adam = torch._fused_adamw_ if config.optimizer == "adamw" else torch._fused_adam_
            mean, square = [self.state["mean"]], [self.state["square"]]
            shared |= {"beta1": config.momentum, "beta2": BETA_2, "eps": EPSILON, "amsgrad": False}
            adam(weights, gradient, mean, square, [], [self._update.fill_(update)], **shared)
        if (average := self.state.get("average")) is not None:
            average.lerp_(self.weights, 1 / min(update, config.average_updates))
