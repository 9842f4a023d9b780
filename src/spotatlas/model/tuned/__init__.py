"""What `priors: tuned` assumes and learns. docs/method.md has its equations."""
