"""Set up the environment and run the tests. Arguments go to pytest."""

import sys

from environment import run_python

if __name__ == "__main__":
    sys.exit(run_python("-m", "pytest", *sys.argv[1:]))
