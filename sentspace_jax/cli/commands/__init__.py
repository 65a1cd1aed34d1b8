"""The commands, in one module for each layer of the library that they call.

They reach the library through `ss`, which is lazy, or import it once their input is checked. So
`--help` and bad input are answered without waiting for JAX.
"""
