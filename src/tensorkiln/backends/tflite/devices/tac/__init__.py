"""Target-aware conversion, under upstream's pass names and attributes.

    annotate -> raise subgraphs -> fold constants -> alternatives -> costs -> pick -> inline

In `device_specs`, a name stands for upstream's constants; `convert` passes the real targets.
"""

from tensorkiln.backends.tflite.devices.tac.alternatives import add_alternatives, fold_constants
from tensorkiln.backends.tflite.devices.tac.annotation import annotate, filter_ops
from tensorkiln.backends.tflite.devices.tac.costing import (
    attach_device_costs,
    compute_costs,
    get_op_costs,
)
from tensorkiln.backends.tflite.devices.tac.outlining import raise_subgraphs
from tensorkiln.backends.tflite.devices.tac.picking import pick_subgraphs
from tensorkiln.backends.tflite.devices.tac.transforms import transform_for_gpu, transform_for_nnapi

__all__ = [
    "add_alternatives",
    "annotate",
    "attach_device_costs",
    "compute_costs",
    "filter_ops",
    "fold_constants",
    "get_op_costs",
    "pick_subgraphs",
    "raise_subgraphs",
    "transform_for_gpu",
    "transform_for_nnapi",
]
