"""`snakemake pilot`: how much does each choice change the answer?"""
