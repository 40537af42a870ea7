"""Abstract ops and NumPy kernels that several dialects share. A rule may be rooted at these."""

from tensorkiln.dialects.common.concatenation import *
from tensorkiln.dialects.common.control_flow import *
from tensorkiln.dialects.common.elementwise import *
from tensorkiln.dialects.common.images import *
from tensorkiln.dialects.common.indexing import *
from tensorkiln.dialects.common.layout import *
from tensorkiln.dialects.common.reductions import *
from tensorkiln.dialects.common.sampling import *
from tensorkiln.dialects.common.scattering import *
from tensorkiln.dialects.common.selection import *
from tensorkiln.dialects.common.signals import *
from tensorkiln.dialects.common.sources import *
from tensorkiln.dialects.common.state import *
