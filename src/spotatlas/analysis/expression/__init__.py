"""Which genes change within a cell type."""
