"""The registry of this package's definitions."""

from tensorkiln.dialects.tf.composites import Library

LIBRARY = Library()
composite = LIBRARY.define
