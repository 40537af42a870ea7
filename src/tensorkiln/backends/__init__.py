"""One folder for each output format."""
