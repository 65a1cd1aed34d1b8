"""Helpers that extend JAX: control flow under `vmap`, top-k, precision, meshes and compiling."""
