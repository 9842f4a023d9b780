"""The largest inputs that are accepted. Each is far above real use, and passing one usually means a wrong column."""

MAX_SECTIONS = 5_000
MIN_CELL_TYPES = 2
MAX_CELL_TYPES = 200
MAX_GENES = 200_000
MIN_SHARED_GENES = 50
FEW_SHARED_GENES = 500
MAX_COUNT = 1_000_000_000
MAX_IMAGE_PIXELS = 64_000_000
MAX_GROUPS_TIMES_GENES = 1_000_000_000
LARGEST_PANEL = 2000  # best-expressed genes of an assay, which `mapping.priors: tuned` keeps from the gene filter
