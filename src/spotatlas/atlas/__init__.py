"""The format of atlas.h5ad, and its one reader."""
