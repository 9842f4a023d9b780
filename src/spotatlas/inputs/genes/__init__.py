"""Gene names, and the genes that the reference and the sections share."""
