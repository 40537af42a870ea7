"""What the back ends share whose runtimes have integer arithmetic, but no integer layers.

outline        each contraction, with its bias and activation, becomes a function
aggregators    ranges are gathered around the calls of those functions
backend        such a call is a layer, between `quantfork.qcast` and `dcast`
quantizer      those passes in order; a dialect adds its patterns and its integer functions
"""
