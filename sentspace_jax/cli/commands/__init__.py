"""The commands, in one module for each layer of the library that they call.

A command reaches the library through `ss`, which imports each name on first use, or imports what it
needs once its input is checked. So `--help` and bad input are answered without waiting for JAX.
"""
