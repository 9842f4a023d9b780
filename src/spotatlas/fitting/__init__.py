"""One training job: pose the problem, run the engine, and keep what it found."""
