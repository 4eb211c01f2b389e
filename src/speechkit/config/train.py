"""Settings of the training loop, shared by recognisers and voices."""

from typing import Any, Literal

from speechkit.config.section import Count, NonNegative, Positive, Section, Share, Size


class LoopConfig(Section):
    max_epoch: Size = 100
    """Epochs to train. Raising it continues a finished training."""
    optimizer: Literal["adam", "adamw", "muon"] = "adam"
    """muon is Muon on the hidden matrices and AdamW on the rest."""
    lr: Positive = 0.001
    """Peak learning rate."""
    weight_decay: NonNegative = 0.0
    """Weight decay; decoupled except under adam."""
    schedule: Literal["warmuplr", "linear"] = "warmuplr"
    """After the warm-up: WeNet's inverse square root, or a straight line down to final_lr_share."""
    warmup_steps: Count = 25000
    """Optimiser steps over which the rate rises."""
    decay_epochs: Size | None = None
    """The epoch at which the linear schedule ends. Default: max_epoch."""
    final_lr_share: Share = 0.02
    """The linear schedule's last rate, as a share of lr."""
    accum_grad: Size = 1
    """Batches per optimiser step, on each rank."""
    grad_clip: Positive = 5.0
    """Largest gradient norm."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 where the hardware has it, else fp16 on a GPU and fp32 on a CPU."""
    max_bad_steps: Size = 25
    """Stop after this many non-finite steps in a row."""
    checkpoint_minutes: Positive = 5.0
    """Longest time between checkpoints."""
    keep_epochs: Size = 10
    """Keep at least this many of the best epochs and of the last."""
    nproc: Size | None = None
    """Processes on each machine. Default: one per visible GPU, else one."""
    nodes: Size | None = None
    """Machines. Default: Slurm's count, else one."""
    node_rank: Count | None = None
    """This machine's number, from 0. Default: Slurm's, else 0."""
    rendezvous: str | None = None
    """HOST:PORT of machine 0. Default: the first host of the Slurm job."""
    timeout_minutes: Positive = 30.0
    """How long a rank waits for the others before it fails."""

    def settings(self, prefix: str, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """Leaves out where and how a training runs, so that it can resume on other hardware."""
        where = "precision", "nproc", "nodes", "node_rank", "rendezvous", "timeout_minutes"
        upkeep = "max_bad_steps", "checkpoint_minutes", "keep_epochs"
        return super().settings(prefix, without=(*without, *where, *upkeep))
