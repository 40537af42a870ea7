"""What models are made of. Each op's `decompose` is the one place where its formula is written."""

from tensorkiln.dialects.nn.activations import *
from tensorkiln.dialects.nn.attention import *
from tensorkiln.dialects.nn.base import *
from tensorkiln.dialects.nn.convolution import *
from tensorkiln.dialects.nn.norms import *
from tensorkiln.dialects.nn.parameters import *
from tensorkiln.dialects.nn.pooling import *
from tensorkiln.dialects.nn.quantization import *
from tensorkiln.dialects.nn.resize import *
from tensorkiln.dialects.nn.sampling import *
