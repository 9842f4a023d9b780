"""The engine of `priors: tuned`, which solves each spot by itself."""
