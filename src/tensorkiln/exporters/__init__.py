"""Writers that turn modules into model files."""
