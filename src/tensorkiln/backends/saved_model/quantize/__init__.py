"""The back end for SavedModels. Each step is a pass, in this order:

lifting       fold batch norm, keep trained ranges, outline the spots
library       an integer twin for each composite function; `uniform` has those on qint8
composites    calls between casts become calls of the twins
xla           after inlining, int32 contractions become XLA's int8 ones
quantizer     those steps as `convert` runs them
"""
