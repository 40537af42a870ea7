"""StableHLO's ops, with the chlo ops and sharding annotations that exporters mix in.

Fields are named as in the specification. An op whose result type does not follow from its
operands is made with `of`: `Reshape.of(Tensor((2, 3), F32), x)`.
"""

from tensorkiln.dialects.stablehlo.base import *
from tensorkiln.dialects.stablehlo.calls import *
from tensorkiln.dialects.stablehlo.chlo import *
from tensorkiln.dialects.stablehlo.control_flow import *
from tensorkiln.dialects.stablehlo.conversions import *
from tensorkiln.dialects.stablehlo.elementwise import *
from tensorkiln.dialects.stablehlo.indexing import *
from tensorkiln.dialects.stablehlo.layers import *
from tensorkiln.dialects.stablehlo.layout import *
from tensorkiln.dialects.stablehlo.reductions import *
