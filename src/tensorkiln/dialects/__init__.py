"""The ops, one class each. Importing a dialect registers its ops."""
