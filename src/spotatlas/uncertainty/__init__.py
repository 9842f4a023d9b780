"""How wrong a spot's proportions may be: the self-test, the intervals and the calls of presence."""
