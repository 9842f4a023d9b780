"""What is assumed of the counts, apart from how it is computed."""
