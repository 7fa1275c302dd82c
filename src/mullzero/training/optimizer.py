"""SGD, Adam and AdamW over one flat tensor.

`torch.optim` would import the compiler stack at start-up and visit each parameter at every step.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mullzero.config.training import OptimizerConfig

BETA_2 = 0.999
EPSILON = 1e-8


class FlatOptimizer:
    """Makes the parameters views of `weights`, and their `.grad` views of `gradient`."""

    def __init__(self, parameters: Sequence[nn.Parameter], config: OptimizerConfig) -> None:
        self._parameters = parameters
        self._config = config
        self.weights = torch.cat([parameter.detach().flatten() for parameter in parameters])
        self.gradient = torch.zeros_like(self.weights)
        sizes = [parameter.numel() for parameter in parameters]
        views = zip(
            parameters,
            torch.split(self.weights, sizes),
            torch.split(self.gradient, sizes),
            strict=True,
        )
        for parameter, weights, gradient in views:
            parameter.data = weights.view_as(parameter)
            parameter.grad = gradient.view_as(parameter)
        names = ["momentum"] if config.optimizer == "sgd" else ["mean", "square"]
        self.state = {name: torch.zeros_like(self.weights) for name in names}

    def differentiate(self, loss: Tensor) -> None:
        """Replace `gradient` by that of the loss."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        torch.cat([gradient.reshape(-1) for gradient in gradients], out=self.gradient)

    def gradient_norm(self) -> Tensor:
        return self.gradient.dot(self.gradient).sqrt()

    def step(self, rate: float, update: int, gradient_norm: float) -> None:
        """Clip and apply the gradient. Updates count from 1."""
        config = self._config
        gradient = self.gradient * min(1.0, config.max_gradient_norm / (gradient_norm + 1e-6))
        if config.optimizer == "adamw":
            self.weights.mul_(1 - rate * config.weight_decay)
        else:
            gradient.add_(self.weights, alpha=config.weight_decay)
        if config.optimizer == "sgd":
            velocity = self.state["momentum"].mul_(config.momentum).add_(gradient)
            self.weights.add_(velocity, alpha=-rate)
        else:
            self._adam(gradient, rate, update)

    def _adam(self, gradient: Tensor, rate: float, update: int) -> None:
        beta_1 = self._config.momentum
        mean = self.state["mean"].lerp_(gradient, 1 - beta_1)
        square = self.state["square"].mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        correction = math.sqrt(1 - BETA_2**update)
        spread = torch.sqrt(square, out=gradient).add_(EPSILON * correction)
        self.weights.addcdiv_(mean, spread, value=-rate * correction / (1 - beta_1**update))
