"""What reads a latent state. Each head suits the state's shape: (L,) or (C, H, W)."""

import math
from itertools import repeat

from torch import nn

from mullzero.config.model import ModelConfig
from mullzero.models.convolutional import image_blocks
from mullzero.models.layers import Flatten, Output, mlp, relu, vector_norm
from mullzero.models.vector import vector_blocks


class Heads:
    """Builds the heads for states of one shape."""

    def __init__(self, config: ModelConfig, state_shape: tuple[int, ...]) -> None:
        self._config = config
        self._width, *grid = state_shape
        self._is_image, self._cells = bool(grid), math.prod(grid)
        self._features = config.head_channels * math.prod(grid) if grid else self._width

    def torso(self) -> nn.Module:
        """What value and policy share."""
        blocks = self._config.head_blocks if self._is_image else 0
        return nn.Sequential(*image_blocks(self._config, blocks, self._width))

    def plain(self, outputs: int, *, zero: bool, size: int | None = None) -> nn.Module:
        return nn.Sequential(*self._opening(), *self._ending(self._features, outputs, zero, size))

    def per_cell(self, actions: int) -> nn.Module | None:
        """Logits to add to a policy's, if there is a move for each cell, and perhaps a pass.

        What it learns of one cell holds in all. Where moves are no cells, it learns to add nothing.
        """
        if not (self._is_image and 0 <= (passes := actions - self._cells) <= 1):
            return None
        logits = nn.Conv2d(self._width, 1, 1)
        for parameter in logits.parameters():
            nn.init.zeros_(parameter)
        return nn.Sequential(logits, Flatten(), nn.ZeroPad1d((0, passes)))

    def reward(self, outputs: int) -> "RewardHead":
        config = self._config
        opening = nn.Sequential(*self._opening())
        if not config.value_prefix:
            return RewardHead(opening, None, self._ending(self._features, outputs, zero=True))
        after_lstm = [vector_norm(config)(config.lstm_size), relu()] if self._is_image else []
        ending = nn.Sequential(*after_lstm, *self._ending(config.lstm_size, outputs, zero=True))
        return RewardHead(opening, nn.LSTMCell(self._features, config.lstm_size), ending)

    def _opening(self) -> list[nn.Module]:
        config, width = self._config, self._width
        if self._is_image:
            reduce = nn.Conv2d(width, config.head_channels, 1)
            if config.normalization == "batch":
                return [reduce, nn.BatchNorm2d(config.head_channels), relu(), Flatten()]
            return [reduce, Flatten(), nn.LayerNorm(self._features), relu()]
        blocks = vector_blocks(config.head_blocks, width, width)
        return [*blocks, nn.LayerNorm(width)] if blocks else []

    def _ending(
        self, inputs: int, outputs: int, zero: bool, size: int | None = None
    ) -> nn.Sequential:
        config = self._config
        hidden = repeat(size or config.head_size or config.hidden_size, config.head_layers)
        activation = nn.ELU if self._is_image else relu
        layers = mlp(inputs, hidden, outputs, vector_norm(config), activation, last=Output)
        if zero:
            for parameter in layers[-1].parameters():
                nn.init.zeros_(parameter)
        return layers


class RewardHead(nn.Module):
    """opening, then the value prefix's LSTM if there is one, then ending."""

    def __init__(self, opening: nn.Module, lstm: nn.LSTMCell | None, ending: nn.Module) -> None:
        super().__init__()
        self.opening = opening
        self.lstm = lstm
        self.ending = ending


class Consistency(nn.Module):
    """SimSiam's projector and predictor. Only the learner has them."""

    def __init__(self, config: ModelConfig, state_shape: tuple[int, ...]) -> None:
        super().__init__()
        norm = vector_norm(config) if len(state_shape) > 1 else nn.LayerNorm
        hidden = repeat(config.projector_size or config.hidden_size, config.projector_layers)
        size = config.projection_size or config.hidden_size
        self.projector = nn.Sequential(
            Flatten(), *mlp(math.prod(state_shape), hidden, size, norm), norm(size)
        )
        self.predictor = mlp(size, [config.predictor_size or config.hidden_size], size, norm)
