"""The translations, one family of ops a file. Importing a file registers its ops."""

from tensorkiln.frontends.onnx.ops import activations as activations
from tensorkiln.frontends.onnx.ops import attention as attention
from tensorkiln.frontends.onnx.ops import control_flow as control_flow
from tensorkiln.frontends.onnx.ops import convolution as convolution
from tensorkiln.frontends.onnx.ops import elementwise as elementwise
from tensorkiln.frontends.onnx.ops import fused as fused
from tensorkiln.frontends.onnx.ops import images as images
from tensorkiln.frontends.onnx.ops import indexing as indexing
from tensorkiln.frontends.onnx.ops import integer_layers as integer_layers
from tensorkiln.frontends.onnx.ops import layout as layout
from tensorkiln.frontends.onnx.ops import linear_attention as linear_attention
from tensorkiln.frontends.onnx.ops import losses as losses
from tensorkiln.frontends.onnx.ops import matrices as matrices
from tensorkiln.frontends.onnx.ops import norms as norms
from tensorkiln.frontends.onnx.ops import pooling as pooling
from tensorkiln.frontends.onnx.ops import quantization as quantization
from tensorkiln.frontends.onnx.ops import recurrent as recurrent
from tensorkiln.frontends.onnx.ops import reductions as reductions
from tensorkiln.frontends.onnx.ops import sequences as sequences
from tensorkiln.frontends.onnx.ops import signals as signals
from tensorkiln.frontends.onnx.ops import sources as sources
