"""Ways to evaluate a causal convolution over time, and the JAX primitive that joins them."""
