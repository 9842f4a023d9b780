"""Users' settings and messages give memory in GiB, and Slurm takes MiB."""

MIB, GIB = 2**20, 2**30
