"""On a machine with a GPU: run the CUDA tests, then each bundle's benchmark on CUDA and on the CPU."""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="see docs/benchmarks.md; without it, only the tests run")
    data, scripts = parser.parse_args().data, Path(__file__).resolve().parent
    if not torch.cuda.is_available():
        sys.exit("No CUDA device was found.")
    subprocess.run([sys.executable, "-m", "pytest", "-k", "cuda"], cwd=scripts.parent, check=True)
    for bundle in ("general", "abdomen", "abdomen_ct", "abdomen_mr", "prostate_mr") if data else ():
        for device in ("cuda", "cpu"):
            print(bundle, "on", device, flush=True)
            options = [data, "--bundle", bundle, "--device", device]
            subprocess.run([sys.executable, scripts / "benchmark.py", *options], check=True)
