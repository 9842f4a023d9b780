"""Training. Only this package imports torch, pyro or cell2location, which take seconds to load."""

import os

# Idle OpenMP threads spin for milliseconds by default, on the cores that the kernels' own threads need.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
# Huge pages spare a large fit most of its page faults, and of its misses when it reads a sample of the counts.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
