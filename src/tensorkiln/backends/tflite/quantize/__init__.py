"""The quantizer's back end for LiteRT's builtin ops."""
