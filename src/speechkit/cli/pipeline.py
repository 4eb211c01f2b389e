"""Commands that go through the ledger: run, the single steps, status and init."""

import inspect
import json
import logging
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from speechkit.errors import ConfigError

if TYPE_CHECKING:
    from speechkit.config.section import Experiment
    from speechkit.pipeline.step import Step

log = logging.getLogger(__name__)

LOCAL_CONFIG = "speechkit.yaml"

STEPS = {
    "download": "Stage -1: fetch and unpack the corpus.",
    "prepare": "Stage 0: check the corpus and write its tables.",
    "cmvn": "Stage 1: compute the feature statistics.",
    "dict": "Stage 2: choose the units.",
    "list": "Stage 3: write data.list, raw or with shards.",
    "train": "Stage 4: train the recogniser, or resume.",
    "average": "Stage 5: average checkpoints into final.pt.",
    "decode": "Stage 5: decode the test set in each mode.",
    "score": "Stage 5: score the test set (stage 7 of a voice).",
    "export": "Stage 6: export the model for runtimes.",
    "lm": "Stage 7: build the lexicon and the n-gram model.",
    "graph": "Stage 7: compile the decoding graph.",
    "runtime-decode": "Stage 7: decode the test set with the graph.",
}
VOICE_STEPS = {
    "linguistic": "Voice stage 1: turn labels into input features.",
    "acoustics": "Voice stage 2: analyse the recordings.",
    "normalise": "Voice stage 3: compute the feature statistics.",
    "train-duration": "Voice stage 4: train the duration model.",
    "train-acoustic": "Voice stage 5: train the acoustic model.",
    "generate": "Voice stage 6: synthesise the held-out sentences.",
}

# run.sh's options, and the config key that each one sets.
ALIASES = {
    "data": "corpus.dir",
    "data_url": "corpus.url",
    "data_type": "data.type",
    "nj": "jobs",
    "dir": "name",
    "checkpoint": "train.init",
    "average_checkpoint": "average.enabled",
    "average_num": "average.num",
    "decode_checkpoint": "average.checkpoint",
    "decode_modes": "decode.modes",
    "num_nodes": "train.nodes",
    "node_rank": "train.node_rank",
    "rendezvous": "train.rendezvous",
}

Recipe = Annotated[
    str | None,
    typer.Option(
        "-c",
        "--config",
        metavar="RECIPE",
        help="A YAML file, or tiny, an4, aishell, librispeech, custom, tiny_tts, slt_arctic or custom_tts "
        f"[default: {LOCAL_CONFIG}, else tiny].",
    ),
]
WorkDir = Annotated[
    Path, typer.Option("--work-dir", "--work_dir", metavar="DIR", help="Holds data/ and exp/.")
]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting; `init` lists them."),
]
Force = Annotated[
    bool, typer.Option("--force", help="Run afresh, first setting edited, foreign and trained outputs aside.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", "--dry_run", help="Print the commands that have work, and why.")
]
TrainConfig = Annotated[
    Path | None,
    typer.Option(
        "--train_config", "--train-config", metavar="YAML", help="Take settings from a WeNet training config."
    ),
]


@dataclass(frozen=True)
class Invocation:
    """The options that choose a config and a work folder."""

    recipe: str | None
    work: Path
    sets: Sequence[str]
    train_config: Path | None = None

    def load(self) -> "tuple[Experiment, list[Step]]":
        from speechkit.config.load import load_config
        from speechkit.stages import pipeline_steps

        between = None
        if self.train_config:
            from speechkit.config.wenet import training_settings

            between = training_settings(self.train_config)
        config = load_config(self._recipe, self.sets, between)
        log.info("recipe %s, experiment %s, in %s", self._recipe, config.name, self.folder)
        return config, pipeline_steps(config, self.folder)

    @property
    def folder(self) -> Path:
        return Path(os.path.abspath(self.work.expanduser()))

    def arguments(self, step: "Step", force: bool) -> list[str]:
        """The command line that runs one step with these options."""
        words = [step.name, "-c", self._recipe, "--work-dir", str(self.work)]
        words += ["--train_config", str(self.train_config)] * bool(self.train_config)
        return words + [word for option in self.sets for word in ("--set", option)] + ["--force"] * force

    @property
    def _recipe(self) -> str:
        return self.recipe or (LOCAL_CONFIG if Path(LOCAL_CONFIG).exists() else "tiny")


def _go(
    invocation: Invocation, choose: "Callable[[list[Step]], list[Step]]", force: bool, dry_run: bool
) -> None:
    from speechkit.pipeline.runner import Runner, title
    from speechkit.stages.execute import report_is_due, run_steps

    config, steps = invocation.load()
    runner, selected = Runner(steps, force), choose(steps)
    if dry_run:
        runner.check(selected)
        for step, verdict in runner.preview(selected):
            log.info("%s: %s", title(step), verdict.reason or "up to date")
            if verdict.has_work:
                print(shlex.join(["speechkit", *invocation.arguments(step, force)]), flush=True)
        return
    leader = False
    for result in run_steps(runner, selected, config, lambda step: invocation.arguments(step, force)):
        print(result, flush=True)
        leader = True  # no other process is given results
    if leader and report_is_due(selected, invocation.folder / "exp" / config.name):
        try:
            from speechkit.stages.report import write_report

            log.info("report: %s", write_report(config, steps, invocation.folder))
        except Exception as error:  # the run has succeeded, whatever becomes of its report
            log.warning("the results are saved, but `speechkit report` failed: %s", error)


def run(
    recipe: Recipe = None,
    stage: Annotated[int, typer.Option(metavar="N", help="First stage; -1 downloads the corpus.")] = 0,
    stop_stage: Annotated[
        int | None,
        typer.Option("--stop-stage", "--stop_stage", metavar="N", help="Last stage [default: the last]."),
    ] = None,
    work_dir: WorkDir = Path(),
    sets: Sets = None,
    dry_run: DryRun = False,
    force: Force = False,
    train_config: TrainConfig = None,
    **aliases: str | None,
) -> None:
    """Run a range of stages, skipping what is done."""

    def choose(steps: "list[Step]") -> "list[Step]":
        first, last = steps[0].stage, steps[-1].stage
        stop = last if stop_stage is None else stop_stage
        if not first <= stage <= stop <= last:
            raise ConfigError(
                f"--stage {stage} to --stop-stage {stop} is not a range within {first} to {last}"
            )
        return [step for step in steps if stage <= step.stage <= stop]

    if folder := aliases["dir"]:
        if Path(folder).parent not in (Path(), Path("exp"), work_dir / "exp"):
            raise ConfigError(f"--dir {folder}: expected exp/NAME; --work-dir says where exp/ is")
        aliases["dir"] = Path(folder).name
    named = [f"{ALIASES[option]}={value}" for option, value in aliases.items() if value is not None]
    _go(Invocation(recipe, work_dir, [*named, *(sets or [])], train_config), choose, force, dry_run)


def _add_aliases(command: Any) -> None:
    """Replace the command's **aliases by one option for each row of ALIASES."""
    *parameters, _ = inspect.signature(command).parameters.values()
    for name, key in ALIASES.items():
        spellings = dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"])
        option = typer.Option(None, *spellings, metavar="VALUE", help=f"Sets {key}.")
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=str)
        )
    command.__signature__ = inspect.Signature(parameters)


def one_step(
    context: typer.Context,
    recipe: Recipe = None,
    work_dir: WorkDir = Path(),
    sets: Sets = None,
    dry_run: DryRun = False,
    force: Force = False,
    train_config: TrainConfig = None,
) -> None:
    def choose(steps: "list[Step]") -> "list[Step]":
        if chosen := [step for step in steps if step.name == context.info_name]:
            return chosen
        raise ConfigError(
            f"this recipe has no {context.info_name}; its steps: {', '.join(s.name for s in steps)}"
        )

    _go(Invocation(recipe, work_dir, sets or [], train_config), choose, force, dry_run)


def status(
    recipe: Recipe = None,
    work_dir: WorkDir = Path(),
    sets: Sets = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    train_config: TrainConfig = None,
) -> None:
    """Show which steps are done, and why the others would run."""
    from speechkit.pipeline.runner import Runner

    _, steps = Invocation(recipe, work_dir, sets or [], train_config).load()
    runner = Runner(steps)
    # A corpus that is already in place needs no download, so that step's state is not passed on.
    rows = [
        *runner.preview([s for s in steps if s.stage < 0]),
        *runner.preview([s for s in steps if s.stage >= 0]),
    ]
    if as_json:
        fields = [{"stage": s.stage, "step": s.name, "state": v.state, "reason": v.reason} for s, v in rows]
        print(json.dumps(fields, indent=1, ensure_ascii=False))
        return
    for step, verdict in rows:
        state = "to run" if verdict.state == "run" else verdict.state
        print(f"{step.stage:>2}  {step.name:<15} {state:<8} {verdict.reason}".rstrip())


def init(
    recipe: Annotated[str, typer.Argument(help="A bundled recipe or a YAML file to start from.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The file to write.")] = Path(LOCAL_CONFIG),
) -> None:
    """Write an editable, commented config."""
    from speechkit.config.layers import bundled_recipes
    from speechkit.config.load import load_config
    from speechkit.config.manual import template
    from speechkit.files import refuse_existing, write_text

    config = load_config(recipe)
    refuse_existing(output)
    base = recipe if recipe in bundled_recipes() else os.path.abspath(recipe)
    write_text(output, template(base, config))
    log.info("wrote %s", output)


def register(app: typer.Typer) -> None:
    _add_aliases(run)
    app.command(epilog="Example: speechkit run -c an4 --set corpus.dir=corpora/an4 --stage 0 --stop-stage 5")(
        run
    )
    app.command(epilog="Example: speechkit status -c tiny --work-dir demo")(status)
    app.command(epilog="Example: speechkit init custom")(init)
    for recipe, steps in (("tiny", STEPS), ("tiny_tts", VOICE_STEPS)):
        for name, summary in steps.items():
            example = (
                f"Example: speechkit {name} -c {'aishell' if name == 'download' else recipe} --work-dir work"
            )
            app.command(name, help=summary, epilog=example)(one_step)
