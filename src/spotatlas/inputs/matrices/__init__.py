"""Count matrices on disk, read in tiles and checked."""
