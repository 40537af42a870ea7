"""LiteRT's builtin ops. Images are NHWC, and attributes are named as in the file's schema."""

from tensorkiln.dialects.tfl.arrays import *
from tensorkiln.dialects.tfl.base import *
from tensorkiln.dialects.tfl.control_flow import *
from tensorkiln.dialects.tfl.custom_tf import *
from tensorkiln.dialects.tfl.elementwise import *
from tensorkiln.dialects.tfl.foreign import *
from tensorkiln.dialects.tfl.indexing import *
from tensorkiln.dialects.tfl.layers import *
from tensorkiln.dialects.tfl.pooling import *
from tensorkiln.dialects.tfl.quantization import *
from tensorkiln.dialects.tfl.recurrent import *
from tensorkiln.dialects.tfl.reductions import *
from tensorkiln.dialects.tfl.sampling import *
from tensorkiln.dialects.tfl.scattering import *
from tensorkiln.dialects.tfl.selection import *
from tensorkiln.dialects.tfl.state import *
from tensorkiln.dialects.tfl.storage import *
from tensorkiln.dialects.tfl.traits import *
from tensorkiln.dialects.tfl.unary import *
