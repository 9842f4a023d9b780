# yaml-language-server: $schema=config.schema.json
# Paths start from the folder where you run snakemake. As shipped, they name the files of `spotatlas demo`.
# Only `reference.path` and `mapping.cells_per_spot` have no default; docs/configuration.md lists every key.

# A sheet with a row for each section, or one .h5ad or .rds file that holds them all.
samples: config/samples.tsv

reference:
  path: demo/reference.h5ad  # single cells, with raw counts: .h5ad, .rds or Cell Ranger's
  label: cell_type           # the obs column of cell types
  batch: null                # the obs column of the 10x reaction
  covariates: []             # obs columns such as donor and chemistry
  exclude_types: []
  # signatures: signatures.csv   # instead of path: genes in rows, cell types in columns

mapping:
  cells_per_spot: 8    # depends on the tissue: count nuclei in 10 to 20 spots, or see docs/nuclei.md
  priors: tuned        # our model, the most accurate on tissue with known cells; or cell2location: that package's
  device: auto         # or cpu, cuda

chunking:
  memory_gb: null      # GiB of one GPU. Under Slurm, an atlas that needs more than 10 asks for it

cluster:               # null: Slurm's default
  account: null
  partition: null
  gpu_partition: null

analysis:              # docs/analysis.md explains these. Nothing is tested until you fill them in
  compare: []          # the sheet's columns whose values are compared, such as [condition]
  donor: null          # the sheet's column that names the person or animal; `section` if no two sections share one
  paired: null         # true if a donor appears under several conditions, else false
  covariates: []       # the sheet's columns to adjust for, such as sex and age

report:                # it is made to be forwarded, so it shows only the columns named here or under analysis
  columns: []          # further columns of the sheet or of obs
  genes: []            # genes whose counts get a map

output:
  counts: false        # true: atlas.h5ad also holds the counts

seed: 0
