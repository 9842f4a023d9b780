"""Where jobs run, what they ask for, and what they say."""
