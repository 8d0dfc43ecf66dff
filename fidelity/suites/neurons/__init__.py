"""The `neurons` suite: `LI` and `LIF` against SpikingJelly against their definition."""
