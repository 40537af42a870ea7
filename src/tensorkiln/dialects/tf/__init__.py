"""TensorFlow's ops, with the attributes of their OpDefs, less those that operands imply."""

from tensorkiln.dialects.tf.arithmetic import *
from tensorkiln.dialects.tf.arrays import *
from tensorkiln.dialects.tf.colors import *
from tensorkiln.dialects.tf.control_flow import *
from tensorkiln.dialects.tf.detection import *
from tensorkiln.dialects.tf.einsum import *
from tensorkiln.dialects.tf.elementwise import *
from tensorkiln.dialects.tf.fake_quant import *
from tensorkiln.dialects.tf.fourier import *
from tensorkiln.dialects.tf.identities import *
from tensorkiln.dialects.tf.layers import *
from tensorkiln.dialects.tf.matrices import *
from tensorkiln.dialects.tf.patches import *
from tensorkiln.dialects.tf.reductions import *
from tensorkiln.dialects.tf.resampling import *
from tensorkiln.dialects.tf.sampling import *
from tensorkiln.dialects.tf.saved_model import *
from tensorkiln.dialects.tf.scattering import *
from tensorkiln.dialects.tf.segments import *
from tensorkiln.dialects.tf.selection import *
from tensorkiln.dialects.tf.special import *
from tensorkiln.dialects.tf.state import *
from tensorkiln.dialects.tf.statistics import *
from tensorkiln.dialects.tf.superseded import *
from tensorkiln.dialects.tf.tensor_list import *
from tensorkiln.dialects.tf.windows import *
