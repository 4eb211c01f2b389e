"""Running selected steps in one process or as one rank of many."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechkit.pipeline.runner import Runner
from speechkit.pipeline.step import Staged, Step
from speechkit.training.launch import Launch, torchrun_rank


def run_steps(
    runner: Runner, selected: Sequence[Step], config: Any, arguments: Callable[[Step], list[str]]
) -> Iterator[str]:
    """Run the steps that have work and yield their results.

    Only the leader (rank 0, or the launcher on machine 0) touches the ledger; the rest just train.
    `arguments` gives the command line with which torchrun's workers run a step.
    """
    rank = torchrun_rank()
    launch = Launch.of(config.train)
    leader = launch.node_rank == 0 if rank is None else rank == 0
    if leader:
        runner.check(selected)
        if config.device.startswith("cuda") and any(
            verdict.has_work for _, verdict in runner.preview(selected)
        ):
            from speechkit.training.hardware import choose_device

            choose_device(config.device)
    for step in selected:
        if step.distributed and rank is not None:
            _run_as_rank(runner, step, rank, config)
        elif step.distributed and (
            launch.nodes > 1 or (runner.verdict(step).state == "run" and launch.processes(config.device) > 1)
        ):
            launch.torchrun(config.device, arguments(step))
            runner.forget()
        elif leader:
            runner.execute(step)
        if leader and step.result:
            yield step.result()


def _run_as_rank(runner: Runner, step: Step, rank: int, config: Any) -> None:
    """Rank 0 locks, judges, and tells the others whether to train."""
    from speechkit.training.ranks import process_group, share

    with process_group(config.device, config.train.timeout_minutes):
        if rank:
            if share(None):
                step.action(lambda path: Path("/dev/null"))
            return
        started = False

        def action(staged: Staged) -> None:
            nonlocal started
            started = share(True)
            step.action(staged)

        try:
            runner.execute(replace(step, action=action))
        finally:
            if not started:
                share(False)


def report_is_due(steps: Sequence[Step], home: Path) -> bool:
    """Whether one of the steps has scored since the page was written, in this run or in a killed one."""
    page = home / "report.html"
    written = page.stat().st_mtime_ns if page.is_file() else -1
    return any(
        step.result and step.record.exists() and step.record.stat().st_mtime_ns > written for step in steps
    )
