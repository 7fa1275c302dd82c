"""Many tensors as views of one."""

from collections.abc import Sequence

import torch
from torch import Tensor

ALIGNMENT = 64
"""In numbers. cuDNN's and cuBLAS's kernels crash on a tensor that starts at just any address."""


class FlatLayout:
    """Where each tensor lies in a flat one. The gaps between them hold zeros."""

    def __init__(self, tensors: Sequence[Tensor], device: torch.device) -> None:
        self._shapes = [tensor.shape for tensor in tensors]
        self._zeros = torch.zeros(ALIGNMENT, device=device)
        self._gaps = [-tensor.numel() % ALIGNMENT for tensor in tensors]

    def join(self, tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
        pieces = []
        for tensor, gap in zip(tensors, self._gaps, strict=True):
            pieces += [tensor.reshape(-1), self._zeros[:gap]] if gap else [tensor.reshape(-1)]
        return torch.cat(pieces or [self._zeros[:0]], out=out)

    def views(self, flat: Tensor) -> list[Tensor]:
        views, start = [], 0
        for shape, gap in zip(self._shapes, self._gaps, strict=True):
            views.append(flat[start : start + shape.numel()].view(shape))
            start += shape.numel() + gap
        return views

    def adopt(self, tensors: Sequence[Tensor]) -> Tensor:
        """A flat copy of the tensors, of which they become views."""
        flat = self.join([tensor.detach() for tensor in tensors])
        for tensor, view in zip(tensors, self.views(flat), strict=True):
            tensor.data = view
        return flat

    def pack(self, flat: Tensor) -> Tensor:
        """A copy without the gaps, so that what is stored does not depend on the alignment."""
        return torch.cat([view.flatten() for view in self.views(flat)])

    def unpack(self, packed: Tensor, out: Tensor) -> None:
        self.join(torch.split(packed, [shape.numel() for shape in self._shapes]), out)
