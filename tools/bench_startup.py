"""Start-up of the commands that do no work, as a share of importing torch. Medians of interleaved runs.

python tools/bench_startup.py WORK      # a finished work folder of the tiny recipe
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    speechkit, work = Path(sys.executable).with_name("speechkit"), ["-c", "tiny", "--work-dir", sys.argv[1]]
    commands = {
        "import torch": [sys.executable, "-c", "import torch"],
        "--help": [speechkit, "--help"],
        "status": [speechkit, "status", *work],
        "run": [speechkit, "run", *work],
    }
    seconds = {name: [] for name in commands}
    for _ in range(7):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True)
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:<14}{median:6.3f} s {median / medians['import torch']:5.2f}")
