"""The `delayed-dense` suite: `sparx.nn.DelayedDense` against DCLS against the definition."""
