"""The registry of this package's definitions."""

from tensorkiln.dialects.composites import Library

LIBRARY = Library()
composite = LIBRARY.define
