"""The analysis's limits that the report quotes, without the slow import of igraph."""

CLUSTERED_SPOTS, NEIGHBOURS = 10_000, 15
FACTORISED_SPOTS = 50_000
LEAST_CELLS = 20  # of a type in a section, for its expression there to be used
LEAST_GENE_SHARE = 0.2  # of a gene's counts, for the gene to be tested in a type
STABLE = 0.75  # the overlap of a niche with itself, when found again in half of the tissue
# The smallest fold between neighbours, or change in it, that is worth reporting. Shares are bounded, so two types that
# have all their patches in common reach only about 1.4.
LEAST_ENRICHMENT = 1.1
LEAST_DEPTH_RATIO = 1.2  # between the sides of a comparison, from which it is also made at equal depth
LARGE_DEPTH_RATIO = 1.5  # the same for genes and neighbours, whose tests pass over small changes anyway
LEAST_SPOTS = 5  # of a label or a band in a section, for that section to have a composition there
LEAST_MARKER_AUC = 0.7  # for the report to name a type as a label's marker
