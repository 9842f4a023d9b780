"""Adam on a block of sites, with all its state in tensors that are simple to copy, check and save."""

import torch
from torch import Tensor
from torch.optim.adam import adam

from spotatlas.engine.block import Block


class Adam:
    def __init__(self, block: Block, betas: tuple[float, float]) -> None:
        self.block, self._betas = block, betas
        self._moments = block.parameters.new_zeros(2, *block.parameters.shape)
        self._steps_taken = block.parameters.new_zeros(())

    def step(self, number: int, rate: float) -> None:
        """Take the step that has `number` steps before it."""
        assert self.block.parameters.grad is not None
        adam(
            [self.block.parameters],
            [self.block.parameters.grad],
            [self._moments[0]],
            [self._moments[1]],
            [],
            [self._steps_taken.fill_(number)],
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def state(self) -> Tensor:
        """A copy: six rows, for the location and the scale and their two moments."""
        return torch.cat([self.block.parameters, *self._moments])

    def restore(self, state: Tensor) -> None:
        self.block.parameters.copy_(state[:2])
        self._moments.copy_(state[2:].view_as(self._moments))
