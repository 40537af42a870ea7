"""StableHLO from JAX and others: its readers, and its legalization to tf ops."""
