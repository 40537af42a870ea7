"""One quantizer for every dialect: calibrate, choose parameters, fit weights.

statistics, methods, calibration    samples -> a range for each activation
recipe, parameters, prepare         ranges and precisions -> quantize/dequantize pairs
equalize, rounding, sweep           better weights than rounding to the nearest
budget, search                      an accuracy budget -> a recipe
backend                             what those need to know of a dialect's ops
tfl/                                the back end for .tflite files
lifting/, tf/, stablehlo/           the back ends that quantize layers outlined as functions
"""
