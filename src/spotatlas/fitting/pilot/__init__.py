"""`snakemake pilot`: how much do the detection prior, the seed and the engine change the answer?"""
