"""Set up the environment, register a generated phantom with a known deformation, and print the error."""

import sys
import time
from pathlib import Path

from environment import run_python


def register_phantom() -> None:
    import numpy as np

    from monai_ext import Registrar
    from monai_ext.data.phantom import make_phantom

    phantom = make_phantom(shape=(80, 72, 64), spacing=2.0)
    registrar = Registrar()
    start = time.perf_counter()
    registration = registrar(phantom.fixed, phantom.moving)
    print(f"Registered {phantom.fixed.grid.shape} voxels of 2 mm in {time.perf_counter() - start:.1f} s")
    for stage, points in (("before", phantom.fixed_points), ("after", registration.map_points(phantom.fixed_points))):
        errors = np.linalg.norm(points - phantom.moving_points, axis=1)
        print(f"Error {stage}: mean {errors.mean():.2f} mm, worst {errors.max():.2f} mm")


if __name__ == "__main__":
    if "--here" in sys.argv:
        register_phantom()
    else:
        sys.exit(run_python(str(Path(__file__).resolve()), "--here"))
