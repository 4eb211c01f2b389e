"""Starting a training on several processes and machines. Imports torch only to count GPUs."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from speechkit.config.train import LoopConfig
from speechkit.data.workers import cores
from speechkit.errors import ConfigError, SpeechkitError

DEFAULT_PORT = 29400


def torchrun_rank() -> int | None:
    """This process's rank if torchrun started it."""
    return int(os.environ["RANK"]) if {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() else None


def first_slurm_host(node_list: str) -> str:
    """gpu[03-05,09],cpu1 gives gpu03."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list).split(",")[0]


@dataclass(frozen=True)
class Launch:
    """Where a training runs."""

    nproc: int | None
    nodes: int
    node_rank: int
    host: str
    port: int
    timeout_minutes: float

    @staticmethod
    def of(config: LoopConfig) -> "Launch":
        """From the config, with Slurm's variables for what it leaves out."""
        env = os.environ
        # Only a job step (srun) runs on every machine; a batch script alone runs on the first.
        nodes = config.nodes or int(env.get("SLURM_STEP_NUM_NODES", 1))
        node_rank = config.node_rank
        if node_rank is None:
            node_rank = int(env.get("SLURM_NODEID", 0)) if nodes > 1 else 0
        address = config.rendezvous or ""
        if not address and (hosts := env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST")):
            # Jobs that share a machine must not share a port.
            address = f"{first_slurm_host(hosts)}:{20000 + int(env.get('SLURM_JOB_ID', 0)) % 10000}"
        match = re.fullmatch(r"([^:\s]+|\[.+\])(?::(\d{1,5}))?", address)
        if node_rank >= nodes:
            raise ConfigError(f"train.node_rank is {node_rank}, but train.nodes is {nodes}; ranks start at 0")
        if nodes > 1 and not match and torchrun_rank() is None:
            raise ConfigError("several machines need train.rendezvous (--rendezvous): HOST:PORT of machine 0")
        host, port = match.groups(DEFAULT_PORT) if match else ("", 0)
        return Launch(config.nproc, nodes, node_rank, str(host), int(port), config.timeout_minutes)

    def processes(self, device: str) -> int:
        """Ranks on this machine."""
        if device == "cpu":
            return self.nproc or 1
        import torch

        gpus = 1 if ":" in device else torch.cuda.device_count()
        if gpus and (self.nproc or 0) > gpus:
            raise ConfigError(f"train.nproc is {self.nproc}, but device {device} gives {gpus} GPU(s)")
        return self.nproc or gpus or 1

    def torchrun(self, device: str, arguments: Sequence[str]) -> None:
        """Run `speechkit ARGUMENTS` on every rank of this machine, and wait."""
        processes = self.processes(device)
        options = [f"--nproc-per-node={processes}", f"--nnodes={self.nodes}", f"--node-rank={self.node_rank}"]
        if self.nodes > 1:
            options += [f"--master-addr={self.host}", f"--master-port={self.port}"]
            options += [f"--rdzv-conf=timeout={round(60 * self.timeout_minutes)}"]
        else:
            options += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        command = [sys.executable, "-m", "speechkit.training.agent", *options, "-m", "speechkit", *arguments]
        threads = {"OMP_NUM_THREADS": str(max(1, cores() // processes)), "TORCH_CPP_LOG_LEVEL": "ERROR"}
        with subprocess.Popen(command, env=threads | dict(os.environ)) as agent:
            stops = signal.SIGINT, signal.SIGTERM
            handlers = [signal.signal(stop, lambda *_: agent.terminate()) for stop in stops]
            status = agent.wait()
            for stop, handler in zip(stops, handlers, strict=True):
                signal.signal(stop, handler)
        if status:
            raise SpeechkitError("the training stopped; run the same command to resume it")
