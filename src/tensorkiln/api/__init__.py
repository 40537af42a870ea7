"""The functions behind the public names of `tensorkiln`. The command line calls the same."""
