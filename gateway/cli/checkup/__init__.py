"""The checks of `seekgate doctor`."""
