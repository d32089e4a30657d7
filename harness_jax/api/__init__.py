"""The Python interface. Users import it from `harness_jax` itself."""
