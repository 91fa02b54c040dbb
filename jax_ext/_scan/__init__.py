"""The compiler behind `jax_ext.scan`. docs/architecture.md follows a step through it."""
