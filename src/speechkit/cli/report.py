"""Writing an experiment's report."""

from pathlib import Path

from speechkit.cli.pipeline import Invocation, Recipe, Sets, TrainConfig, WorkDir

EXAMPLE = "Example: speechkit report -c tiny --work-dir demo"


def report(
    recipe: Recipe = None, work_dir: WorkDir = Path(), sets: Sets = None, train_config: TrainConfig = None
) -> None:
    """Write the experiment's report.html and print its path. Give the options that the run had."""
    from speechkit.stages.report import write_report

    invocation = Invocation(recipe, work_dir, sets or [], train_config)
    print(write_report(*invocation.load(), invocation.folder))
