"""Seurat objects and SingleCellExperiments in .rds files, read without R."""
