"""A user's penalty on z, in the form that compiled code takes and that files record.

`jax.jit` knows a function by its identity, so it would go on using the old value of a weight that
the function reads from a variable. The penalty is therefore traced anew for each job. The arrays
that it reads, which may be a whole model's weights, become arguments of the compiled code.
"""

import dataclasses
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from sentspace_jax.base import Array
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.storage.records import digest

PenaltyFunction = Callable[[Array], Array]
"""A JAX function from a vector z [Z] to a scalar."""


# The default `repr` shows an address, which keeps the program out of the cache of traced programs.
@dataclasses.dataclass(frozen=True, repr=False)
class _Code:
    """A traced function. Two are equal, and share compiled code, if both trace one function alike.

    Attributes:
        function: The user's function.
        text: The printed operations, with every number that they hold.
        inner_digest: A digest of the arrays within `jaxpr`, which `text` does not show.
        jaxpr: The operations.
    """

    function: PenaltyFunction = dataclasses.field(hash=False)
    text: str
    inner_digest: str
    jaxpr: Jaxpr = dataclasses.field(compare=False)


class Penalty(struct.PyTreeNode):
    """A traced function of z, which a fit adds to its loss.

    Attributes:
        arrays: The arrays that the function reads besides z.
        code: Its operations.
    """

    arrays: list[Array]
    code: _Code = struct.field(pytree_node=False)

    @classmethod
    def of(cls, function: PenaltyFunction, dim: int) -> "Penalty":
        """Traces a function for vectors of size `dim`.

        Raises:
            InputError: If JAX cannot trace the function, or if it does not give one real number.
        """

        # This is a new function at each call, so JAX cannot answer from its cache of traces.
        @full_precision
        def scalar(z: Array) -> Array:
            value = jnp.asarray(function(z))
            if value.shape or not jnp.issubdtype(value.dtype, jnp.floating):
                raise InputError(
                    f"penalty must return one floating-point number, not {value.dtype} "
                    f"{list(value.shape)}: sum its terms"
                )
            return value.astype(jnp.float32)

        try:
            traced = jax.make_jaxpr(scalar)(jax.ShapeDtypeStruct((dim,), jnp.float32))
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"penalty must be a function of z [{dim}], written with jax.numpy: {cause}"
            ) from error
        text = re.sub(r" at 0x[0-9a-f]+", "", str(traced.jaxpr))
        inner_digest = _digest(_inner_arrays(traced.jaxpr))
        return cls(list(traced.consts), _Code(function, text, inner_digest, traced.jaxpr))

    def __call__(self, z: Array) -> Array:
        """Computes the penalty of z [Z]."""
        [value] = jaxpr_as_fun(ClosedJaxpr(self.code.jaxpr, self.arrays))(z)
        return value

    def digest(self) -> str:
        """Returns a digest that changes with the function's operations, numbers and arrays."""
        parts = self.code.text, self.code.inner_digest, _digest(self.arrays)
        return f"sha256:{digest(parts, 12)}"


def _digest(arrays: Iterable[Any]) -> str:
    content = hashlib.sha256()
    for array in arrays:
        is_key = jnp.issubdtype(array.dtype, jax.dtypes.prng_key)
        content.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return content.hexdigest()


def _inner_arrays(jaxpr: Jaxpr) -> Iterator[Any]:
    """Yields the arrays that the jitted functions within a traced function keep to themselves."""
    for equation in jaxpr.eqns:
        for part in jax.tree.leaves(list(equation.params.values())):
            if isinstance(part, ClosedJaxpr):
                yield from part.consts
                yield from _inner_arrays(part.jaxpr)
            elif isinstance(part, Jaxpr):
                yield from _inner_arrays(part)
