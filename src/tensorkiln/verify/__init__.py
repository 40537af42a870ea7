"""Holds a result against its source.

reference.py records the source's answers, on the user's samples or on those of probes.py. A back
end or evaluated.py runs the result, verdict.py judges it, and blame.py finds where a fault came in.
quantized.py then measures what quantizing lost.
"""
