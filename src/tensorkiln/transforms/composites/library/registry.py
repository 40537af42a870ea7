"""Where the families of this package enter their definitions."""

from tensorkiln.dialects.tf.composites import Library

LIBRARY = Library()
composite = LIBRARY.define
