"""Parameters from and to the PyTorch implementations."""

from sparx.interop.dcls import Converted, from_dcls, to_dcls
from sparx.interop.snn_delays import load_snn_delays, save_snn_delays

__all__ = ["Converted", "from_dcls", "load_snn_delays", "save_snn_delays", "to_dcls"]
