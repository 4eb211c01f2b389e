"""Replaying a module's forward and backward passes as CUDA graphs.

A training step is thousands of small kernels, and launching them takes the host far longer than the GPU
needs to run them. torch.cuda.make_graphed_callables would keep a copy of all gradients for every input
shape; here the shapes share one copy and one memory pool.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

T = TypeVar("T")

MAX_SHAPES = 400


@dataclass(frozen=True)
class _Recording:
    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_gradients: list[Tensor]


class Graphed:
    """Calls a module from tensors to a tuple of tensors that never reads a value from the GPU.

    Each call's backward pass must come before the next call. A shape is recorded at its second call.
    Off a GPU, and outside training, the module is simply called.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.recordings: dict[tuple[torch.Size, ...], _Recording | None] = {}
        self._stream: torch.cuda.Stream | None = None

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        shapes = tuple(x.shape for x in inputs)
        if not (inputs[0].is_cuda and torch.is_grad_enabled()):
            return self.module(*inputs)
        if shapes not in self.recordings:
            outputs = self.module(*inputs)
            if len(self.recordings) < MAX_SHAPES and any(y.requires_grad for y in outputs):
                self.recordings[shapes] = None
            return outputs
        recording = self.recordings[shapes] = self.recordings[shapes] or self._record(inputs)
        torch._foreach_copy_(recording.inputs, list(inputs))
        return _Replay.apply(recording, self._gradients, *self._parameters.values())

    def _record(self, examples: Sequence[Tensor]) -> _Recording:
        if self._stream is None:
            self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
            self._parameters = {name: p for name, p in self.module.named_parameters() if p.requires_grad}
            self._gradients = torch.empty(sum(map(torch.numel, self._parameters.values())), device="cuda")
            torch.cuda.empty_cache()  # the pool needs as much again as the unrecorded steps did
        inputs = [x.clone() for x in examples]
        # Stand-ins with the same memory keep DDP's hooks, which are on another stream, out of the graph.
        leaves = {name: p.detach().requires_grad_() for name, p in self._parameters.items()}
        dtype, mixed = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
        with torch.autocast("cuda", dtype, mixed, cache_enabled=False):
            forward, outputs = self._capture(
                lambda: torch.func.functional_call(self.module, leaves, (*inputs,))
            )
        gradients = [torch.zeros_like(y) for y in outputs]

        def differentiate() -> None:
            ends, seeds = zip(
                *((y, g) for y, g in zip(outputs, gradients, strict=True) if y.requires_grad), strict=True
            )
            found = torch.autograd.grad(ends, list(leaves.values()), seeds, materialize_grads=True)
            torch.cat([gradient.flatten() for gradient in found], out=self._gradients)

        with torch.autocast("cuda", enabled=False):
            backward, _ = self._capture(differentiate)
        return _Recording(forward, backward, inputs, [y.detach() for y in outputs], gradients)

    def _capture(self, work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(
                self._pool, capture_error_mode="thread_local"
            )  # other threads are reading batches
            try:
                result = work()
            finally:
                graph.capture_end()
        return graph, result


class _Replay(torch.autograd.Function):
    """Hands the recorded gradients to autograd, so that accumulation and DDP work as they always do."""

    @staticmethod
    def forward(
        context: Any, recording: _Recording, gradients: Tensor, *parameters: Tensor
    ) -> tuple[Tensor, ...]:
        context.recording, context.gradients, context.parameters = recording, gradients, parameters
        recording.forward.replay()
        return tuple(y.clone() for y in recording.outputs)

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        torch._foreach_copy_(context.recording.output_gradients, list(output_gradients))
        context.recording.backward.replay()
        return (
            None,
            None,
            *torch._utils._unflatten_dense_tensors(context.gradients.clone(), context.parameters),
        )
