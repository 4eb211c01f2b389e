"""Set a job of jobs.py up, then run it once for each line of input and answer with its seconds."""

import json
import os
import sys
import time

import jobs

if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    job = getattr(jobs, name)(*arguments)
    for run, _ in enumerate([""] if "--once" in sys.argv else sys.stdin):
        started = time.perf_counter()
        job(run)
        print(time.perf_counter() - started, file=answers, flush=True)
