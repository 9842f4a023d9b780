"""Nuclei counted in each section's H&E image."""
