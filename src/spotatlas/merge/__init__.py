"""The fits and the sample sheet become the atlas."""
