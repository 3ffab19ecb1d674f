"""Set up the environment and run the tests. Arguments go to pytest."""

import os
import sys

from environment import run_python

if __name__ == "__main__":
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # On such small images, processes use the cores better than threads.
    processes = str(min(os.cpu_count() or 1, 4))
    sys.exit(run_python("-m", "pytest", "-n", processes, "--dist", "loadfile", *sys.argv[1:]))
