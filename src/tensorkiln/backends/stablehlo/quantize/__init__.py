"""The StableHLO back end.

lifting      a convolution, matmul or gather, with its bias and activation, becomes a function
backend      the call of such a function is a layer
composites   each gets a twin on quantized types, which returns floats if it is only dequantized
quantizer    those in order, then down to plain integers
"""
