"""Quantizes a text decoder's matrices, one layer at a time. Its activations stay float.

passages       text -> tokens to fit on, and tokens to judge on
forward        runs the uncached graph, and stops before each linear layer
smoothing      moves outliers from the activations into the weights
sensitivity    what int4 costs each layer, in KL divergence
driver         the steps in which a decoder differs from other models
"""
