"""torchrun, reporting a failed worker in one line: the worker has already printed its own error."""

import logging
import signal
import sys

from torch.distributed import DistError, run
from torch.distributed.elastic.multiprocessing import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.elastic.rendezvous import RendezvousError

from speechkit.training.ranks import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    logging.disable(logging.ERROR)
    try:
        run.run(run.parse_args(sys.argv[1:]))
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        code = failure.exitcode
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        sys.exit(f"error: rank {rank} {how}")
    except (DistError, RendezvousError) as error:
        sys.exit(f"error: the machines lost or never found each other: {str(error).splitlines()[0]}")
    except SignalException:
        sys.exit(1)
