"""Registering many pairs with one loaded bundle."""

from monai_ext.cohort.run import INDEX, TABLE, register_cohort

__all__ = ["INDEX", "TABLE", "register_cohort"]
