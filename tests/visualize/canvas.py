import base64
import io

import numpy as np
from matplotlib.image import imread


def pixels(page, canvas):
    """Rows, columns, and RGBA from 0 to 255."""
    address = page.eval_on_selector(f"#{canvas}", "canvas => canvas.toDataURL()")
    return np.round(255 * imread(io.BytesIO(base64.b64decode(address.partition(",")[2])))).astype(int)
