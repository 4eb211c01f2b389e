"""Runs steps through the ledger."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from speechkit.errors import SpeechkitError, summary
from speechkit.files import digest, lock
from speechkit.pipeline.ledger import Record, Verdict, changed_settings, judge
from speechkit.pipeline.outputs import publish, set_aside, staging
from speechkit.pipeline.step import Step

log = logging.getLogger(__name__)


def title(step: Step) -> str:
    return f"stage {step.stage} ({step.name})"


class Runner:
    """Judges and runs the steps of one pipeline. With `force`, every step it is given runs afresh."""

    def __init__(self, steps: Sequence[Step], force: bool = False) -> None:
        self.steps, self.force = steps, force
        self._fingerprints: dict[tuple[Path, object], str | None] = {}
        self.forget()

    def preview(self, selected: Sequence[Step]) -> list[tuple[Step, Verdict]]:
        """What running `selected` would do. A step whose inputs are about to be remade may have work too."""
        verdicts: dict[str, Verdict] = {}
        for step in selected:
            verdict = self.verdict(step)
            busy = [maker.name for maker in self._makers(step) if verdicts.get(maker.name, _DONE).has_work]
            if busy and verdict.state in ("done", "edited"):
                verdict = Verdict("run", f"if {summary(busy)} writes anything new")
            elif busy and verdict.state == "blocked" and not self._has_new_settings(step):
                verdict = Verdict("run", f"if {summary(busy)} restores its inputs; {verdict.reason}")
            verdicts[step.name] = verdict
        return [(step, verdicts[step.name]) for step in selected]

    def check(self, selected: Sequence[Step]) -> None:
        """Refuse now what would otherwise fail after hours of earlier stages."""
        coming: set[str] = set()
        for step, verdict in self.preview(selected):
            if verdict.has_work:
                if step.check:
                    step.check()
                self._check_inputs(step, coming)
                if verdict.state == "blocked":
                    raise _blocked(step, verdict)
                coming.add(step.name)
            for maker in self._makers(step):
                if maker not in selected and (why := self._overtaken(maker, step)):
                    problem = f"{title(step)} reads what {title(maker)} wrote, but {why} since"
                    if verdict.has_work:
                        raise SpeechkitError(f"{problem}. Run {title(maker)} first.")
                    log.warning("%s; run it again to pass that on", problem)

    def verdict(self, step: Step) -> Verdict:
        trained = bool(_checkpoints(step)) if step.checkpoints else None
        verdict = judge(Record.read(step.record), self._observe(step), trained, step.growable)
        return replace(verdict, state="run", reason="forced") if self.force else verdict

    def execute(self, step: Step) -> None:
        """Run the step if it has work to do."""
        verdict = self.verdict(step)
        with ExitStack() as locks:
            if verdict.has_work:
                locks.enter_context(lock(step.lock, title(step)))
                for maker in self._makers(step):
                    # A running training's finished epochs may be read, and a read-only folder takes no lock.
                    if not maker.checkpoints and os.access(maker.home, os.W_OK):
                        locks.enter_context(lock(maker.lock, title(maker), shared=True))
                if self._records != self._read_records():  # another run got there before the lock
                    self.forget()
                    verdict = self.verdict(step)
            if not verdict.has_work:
                log.info("%s: %s", title(step), f"kept, {verdict.reason}" if verdict.reason else "up to date")
                return
            self._check_inputs(step, set())
            if verdict.state == "blocked":
                raise _blocked(step, verdict)
            with _logged_to(step.log):
                log.info("%s: running, %s", title(step), verdict.reason)
                seconds = self._run(step, verdict)
                log.info("%s: done in %.1f s", title(step), seconds)

    def forget(self) -> None:
        """Take new fingerprints from here on, because files may have changed."""
        self._fingerprints.clear()
        self._records = self._read_records()

    def _read_records(self) -> list[str | None]:
        return [digest(step.record) for step in self.steps]

    def _run(self, step: Step, verdict: Verdict) -> float:
        started = time.monotonic()
        now = self._observe(step)
        if self.force:
            set_aside([*_checkpoints(step), *(p for p in step.outputs if step.key(p) in verdict.not_ours)])
        before = Record.read(step.record) or replace(now, outputs={})
        written = before.outputs | {k: d for k, d in before.pending.items() if d == now.outputs.get(k)}
        record = replace(now, outputs=written, seconds=before.seconds if _checkpoints(step) else 0.0)
        record.write(step.record)

        with staging(step) as staged:
            step.action(staged)
            new = {step.key(path): digest(staged(path)) for path in step.outputs}
            assert all(new.values()), f"{step.name} did not write all of its outputs: {new}"
            replace(record, pending=new).write(step.record)
            for path in step.outputs:
                key = step.key(path)
                if digest(path) not in (None, written.get(key), new[key]):
                    if new[key] == written.get(key):  # the edit was made to exactly this content
                        log.info("kept %s, which was edited by hand", path)
                        continue
                    set_aside([path])
                publish(staged(path), path)
        seconds = time.monotonic() - started
        done = replace(record, outputs=written | new, finished=True, seconds=record.seconds + seconds)
        done.write(step.record)
        self.forget()
        return seconds

    def _fingerprint(self, path: Path, how: Callable[[Path], str | None]) -> str | None:
        if (path, how) not in self._fingerprints:
            self._fingerprints[path, how] = how(path)
        return self._fingerprints[path, how]

    def _observe(self, step: Step) -> Record:
        return Record(
            settings=json.loads(json.dumps(dict(step.settings))),
            inputs={name: self._fingerprint(i.path, i.fingerprint) for name, i in step.inputs.items()},
            outputs={step.key(path): self._fingerprint(path, digest) for path in step.outputs},
        )

    def _has_new_settings(self, step: Step) -> bool:
        record = Record.read(step.record)
        changes = changed_settings(record.settings, self._observe(step).settings) if record else {}
        return any(key not in step.growable for key in changes)

    def _maker(self, step: Step, path: Path) -> Step | None:
        """The earlier step that writes `path`: as an output, inside or around one, or as its checkpoints."""
        earlier = self.steps[: [other.name for other in self.steps].index(step.name)]
        for other in earlier:
            if path in other.outputs or any(path == other.home / glob for glob in other.checkpoints):
                return other
        nested = (
            o for o in earlier for out in o.outputs if path.is_relative_to(out) or out.is_relative_to(path)
        )
        return next(nested, None)

    def _makers(self, step: Step) -> list[Step]:
        makers = (self._maker(step, source.path) for source in step.inputs.values())
        return list({maker.name: maker for maker in makers if maker}.values())

    def _overtaken(self, maker: Step, reader: Step) -> str:
        """Which files of earlier steps have changed since `maker` made the inputs of `reader` from them.

        A trained model stands alone, so only the inputs that `reader` shares with its training count.
        """
        record, read = Record.read(maker.record), {source.path for source in reader.inputs.values()}
        ours = (
            p
            for p in maker.outputs
            if p in read and record and self._fingerprint(p, digest) == record.outputs.get(maker.key(p))
        )
        if not record or not any(ours):
            return ""
        changed = [
            name
            for name, source in maker.inputs.items()
            if name in record.inputs
            and not source.bulk
            and (source.path in read or not maker.checkpoints)
            and self._has_finished(self._maker(maker, source.path))
            and self._fingerprint(source.path, source.fingerprint) not in (record.inputs[name], None)
        ]
        return f"{summary(changed)} changed" if changed else ""

    @staticmethod
    def _has_finished(step: Step | None) -> bool:
        """True also if another tool did its work. The corpus and a running training never have."""
        if step is None or step.stage < 0:
            return False
        return (record := Record.read(step.record)) is None or record.finished

    def _check_inputs(self, step: Step, coming: set[str]) -> None:
        """Refuse inputs that are absent or stale, unless a step in `coming` is about to make them."""
        now = self._observe(step)
        for name, source in step.inputs.items():
            maker = self._maker(step, source.path)
            if maker and maker.name in coming:
                continue
            needs = f"{title(step)} needs {source.path}"
            if now.inputs[name] is None:
                if source.optional:
                    continue
                advice = f"; {title(maker)} makes it" if maker else f" ({name})"
                if maker and self.verdict(maker).state == "foreign":
                    advice += ", but only with --force, since another tool made its other outputs"
                raise SpeechkitError(f"{needs}, which does not exist{advice}")
            record = Record.read(maker.record) if maker and not maker.checkpoints else None
            if maker and record and self._fingerprint(source.path, digest) in record.outputs.values():
                stale = list(changed_settings(record.settings, now.settings).values())
                if stale or not record.finished:
                    why = summary(stale) or "its last attempt did not finish"
                    raise SpeechkitError(f"{needs}, which is out of date: {why}. Run {title(maker)} first.")


_DONE = Verdict("done")


def _checkpoints(step: Step) -> list[Path]:
    return sorted(path for pattern in step.checkpoints for path in step.home.glob(pattern))


def _blocked(step: Step, verdict: Verdict) -> SpeechkitError:
    return SpeechkitError(
        f"{title(step)} has checkpoints in {step.home}, but {verdict.reason}. Keep them and train another "
        "experiment with --set name=NEW, or set them aside and start again with --force."
    )


@contextmanager
def _logged_to(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    package = logging.getLogger("speechkit")
    package.addHandler(handler)
    try:
        yield
    except BaseException as error:
        failure = {"msg": f"{type(error).__name__}: {error}", "levelname": "ERROR"}
        handler.handle(logging.makeLogRecord(failure))
        raise
    finally:
        package.removeHandler(handler)
        handler.close()
