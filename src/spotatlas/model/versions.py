"""The version of each model. Raise one with any correction that changes its answer, and finished projects fit again."""

MODEL_VERSIONS = {"cell2location": 1, "tuned": 5}  # by the value of `mapping.priors`
VERSION_KEY = "model"  # under which a fit records it, among its packages' versions
