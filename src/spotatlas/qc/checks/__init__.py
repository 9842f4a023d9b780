"""One file for each check, with its limits and its advice. docs/checks.md says how the limits were set."""
