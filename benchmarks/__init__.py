"""Side-by-side timings against peers. Run with `make bench`."""

import os

# These pin OpenBLAS to an older processor's kernels, which would slow the peers most.
for _pin in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_pin, None)
