"""How much memory does a detector need for an A4 page at 300 dpi? Gives the peak beyond the model and the page (Linux).

python benchmarks/page_memory.py FOLDER
"""

import os
import resource
import sys

import numpy as np
import psutil

import jaxexec

PAGE = 1, 3, 3520, 2496  # in multiples of 32 pixels

if __name__ == "__main__":
    os.environ["JAXEXEC_CACHE_DIR"] = ""
    model, page = jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace()), np.random.default_rng(0).random(PAGE, "float32")
    model(page[:, :, :64, :64])
    before = psutil.Process().memory_info().rss
    model(page)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{before / 1e6:.0f} MB before the call, and {(peak - before) / 1e6:.0f} MB more at its peak")
