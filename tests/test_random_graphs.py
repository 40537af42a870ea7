"""Random graphs convert to files that give TensorFlow's values and shapes.

For a long run: RANDOM_GRAPHS=5000 pytest tests/test_random_graphs.py
"""

import os

import pytest

from support.oracle import check
from support.random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_GRAPHS", "300"))))
def test_random_graph(seed):
    graph = RandomGraph(seed)
    print(graph)
    also = graph.resized_inputs()
    check(graph, *graph.inputs, shapes=graph.shapes, also=also, rtol=1e-4, atol=1e-4)
