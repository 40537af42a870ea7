"""An on-device model compiler."""
