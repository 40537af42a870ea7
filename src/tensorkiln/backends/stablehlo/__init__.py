"""The StableHLO back end: text or portable bytecode that XLA compiles."""
