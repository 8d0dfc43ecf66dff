"""Parameters from and to the PyTorch implementations."""

from sparx.interop.dcls import Converted, from_dcls, to_dcls

__all__ = ["Converted", "from_dcls", "to_dcls"]
