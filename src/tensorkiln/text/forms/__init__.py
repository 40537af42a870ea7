"""Custom forms, one file a dialect. Importing a file enters its forms into `SYNTAX`."""

from tensorkiln.text.forms import arith, func, tf, tfl

__all__ = ["arith", "func", "tf", "tfl"]
