"""What Slurm is asked, and what its answers mean."""
