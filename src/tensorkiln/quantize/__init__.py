"""One quantizer for every back end: calibrate, choose parameters, fit weights, judge.

options, feed, driver               what was asked -> a quantized module, judged
quantizer, backend                  what a back end supplies: its forms, and facts on its ops
statistics, methods, calibration    samples -> a range for each activation
recipe, parameters, prepare         ranges and precisions -> quantize/dequantize pairs
equalize, rounding, fitting         better weights than rounding to the nearest
budget, search, auto, evaluation    an accuracy budget -> a recipe
lifting/                            for back ends that quantize layers outlined as functions
"""
