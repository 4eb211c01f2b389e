"""Adam, AdamW and Muon with clipping and loss scaling, in a step that never reads from the device."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from speechkit.config.train import LoopConfig

MOMENTUM = 0.95
SCALE_DOUBLING_STEPS = 2000


def learning_rate(config: LoopConfig, step: int, epochs: float) -> float:
    """The rate of optimiser step `step` (from 1), taken after `epochs` passes over the data."""
    warmup = max(config.warmup_steps, 1)
    if config.schedule == "warmuplr":
        return config.lr * min(step / warmup, (warmup / step) ** 0.5)
    remaining = 1 - epochs / (config.decay_epochs or config.max_epoch)
    return config.lr * min(step / warmup, max(remaining, config.final_lr_share))


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each (n, rows, columns) matrix towards 1 by Muon's Newton-Schulz steps.

    torch.optim.Muon does this one matrix at a time and always in bfloat16, which many CPUs only emulate.
    """
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    x = (x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimizer:
    """Updates a model's trainable parameters. A step whose gradient is not finite changes nothing."""

    def __init__(
        self, model: nn.Module, heads: Sequence[nn.Module], config: LoopConfig, dtype: torch.dtype
    ) -> None:
        self.config, self.dtype = config, dtype
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        outer = {p for head in heads for p in head.parameters()}
        by_shape: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        self.rest: list[nn.Parameter] = []
        for p in self.parameters:
            is_matrix = p.ndim >= 2 and min(len(p), p[0].numel()) >= 16 and p.size(1) > 1
            hidden = config.optimizer == "muon" and is_matrix and p not in outer
            (by_shape[p.shape] if hidden else self.rest).append(p)
        self.stacks = list(by_shape.values())
        device = self.parameters[0].device
        self.state: dict[str, list[Tensor]] = {
            "mean": [torch.zeros_like(p) for p in self.rest],
            "square": [torch.zeros_like(p) for p in self.rest],
            "steps": [torch.zeros((), device=device) for _ in self.rest],
            "momentum": [torch.zeros(len(stack), *stack[0].shape, device=device) for stack in self.stacks],
        }
        self.loss_scale = torch.full((), 2.0**12 if dtype == torch.float16 else 1.0, device=device)

    @torch.no_grad()
    def step(self, lr: float) -> Tensor:
        """Apply and clear the gradients. Returns their norm, which is not finite if the step was skipped."""
        norm = nn.utils.get_total_norm(_gradients(self.parameters), foreach=True) / self.loss_scale
        finite = norm.isfinite()
        divisor = (norm / self.config.grad_clip).clamp(min=1) * self.loss_scale
        if self.rest:
            adam(
                list(self.rest),
                _gradients(self.rest),
                self.state["mean"],
                self.state["square"],
                [],
                self.state["steps"],
                fused=True,
                grad_scale=divisor,
                found_inf=(~finite).float(),
                decoupled_weight_decay=self.config.optimizer != "adam",
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=self.config.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        taken = finite.float()
        for stack, momentum in zip(self.stacks, self.state["momentum"], strict=True):
            gradient = torch.stack(_gradients(stack)).div_(divisor).nan_to_num_(0, 0, 0)
            momentum.lerp_(gradient, (1 - MOMENTUM) * taken)
            ahead = gradient.lerp_(momentum, MOMENTUM).flatten(2)
            update = orthogonalise(ahead.bfloat16() if self.dtype == torch.bfloat16 else ahead)
            # This factor gives the update AdamW's size, so that one learning rate serves both.
            size = 0.2 * max(update.shape[1:]) ** 0.5
            update = ahead.copy_(update).mul_(-lr * size * taken).view_as(momentum)
            if self.config.weight_decay:
                torch._foreach_mul_(list(stack), 1 - lr * self.config.weight_decay * taken)
            torch._foreach_add_(list(stack), update.unbind())
        if self.dtype == torch.float16:
            self.loss_scale.mul_(torch.where(finite, 2 ** (1 / SCALE_DOUBLING_STEPS), 0.5))
        self.clear()
        return norm

    def clear(self) -> None:
        for p in self.parameters:
            p.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {**self.state, "loss_scale": self.loss_scale}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for name, tensors in self.state.items():
            for tensor, value in zip(tensors, saved[name], strict=True):
                tensor.copy_(value)
        if self.dtype == torch.float16:
            self.loss_scale.copy_(saved["loss_scale"])


def _gradients(parameters: Sequence[nn.Parameter]) -> list[Tensor]:
    return [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
