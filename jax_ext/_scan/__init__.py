"""Everything about a recurrence but its arithmetic.

A call goes `op` → `derivative` → `primitive` → `ffi`, or `op` → `reference` for plain JAX.
"""
