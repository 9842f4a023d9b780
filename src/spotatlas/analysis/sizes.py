"""The analysis's sizes and limits that the report quotes, without the slow import of igraph."""

CLUSTERED_SPOTS, NEIGHBOURS = 10_000, 15
FACTORISED_SPOTS = 50_000
LEAST_CELLS = 20  # of a type in a section, for its expression there to be used
LEAST_GENE_SHARE = 0.2  # of a gene's counts, for the gene to be tested in a type
STABLE = 0.75  # the overlap of a niche with itself, when found again in half of the tissue
