"""The back end for SavedModels. Its passes, in order:

lifting       fold batch norm, keep trained ranges, outline the quantizable ops
library       an integer twin for each composite function; `uniform` has those on qint8
composites    calls between casts become calls of the twins
xla           after inlining, int32 contractions become XLA's int8 ones
quantizer     those passes as `convert` runs them
"""
