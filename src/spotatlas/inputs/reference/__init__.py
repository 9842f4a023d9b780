"""The single-cell reference becomes the statistics that the regression needs."""
