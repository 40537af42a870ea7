"""Custom forms, by dialect. Importing a file enters its forms into `SYNTAX`."""

from tensorkiln.text.forms import arith, func, stablehlo, stablehlo_regions, tf, tfl, tfr, tfrt

__all__ = ["arith", "func", "stablehlo", "stablehlo_regions", "tf", "tfl", "tfr", "tfrt"]
