"""The `snn-delays` suite: our network beside one built from real DCLS and SpikingJelly."""
