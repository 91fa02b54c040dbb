"""What every family of ops shares on its way to the kernels.

A family describes its passes with a `spec.Pass`. A call then goes `derivative` → `primitive` →
`partitioner` → `ffi`.
"""
