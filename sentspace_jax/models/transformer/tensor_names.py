"""Finds the language model among the tensors of a checkpoint, whatever it was wrapped in.

A tensor's name is its path through the saved module. So `torch.compile`, `DistributedDataParallel`,
a trainer's own module and a multimodal model each put something before the usual names.
"""

import re
from collections.abc import Collection

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.families import Family

# Compilation, FSDP and activation checkpointing may wrap each block, and so add to a name's middle.
_WRAPPER = re.compile(r"(?<![^.])_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.")
# Older checkpoints store causal masks and rotary frequencies, which follow from the config.
_BUFFER = re.compile(r".*\.(attn|attention)\.(masked_)?bias|.*rotary_emb\.inv_freq")


def own_names(stored: Collection[str], family: Family, model: str) -> dict[str, str]:
    """Picks out the language model's tensors, and names them as `Family.tensors` does.

    Args:
        stored: The names of all tensors in the checkpoint.
        family: The language model's family.
        model: The model's name, for error messages.

    Returns:
        The stored name of each tensor, by the family's name for it. An image encoder, and heads for
        other tasks such as `score` and `v_head`, are left out.

    Raises:
        InputError: If the checkpoint holds several language models, and none has the usual names.
    """
    unwrapped = {}
    for name in stored:
        plain = _WRAPPER.sub("", name)
        unwrapped[name if plain in stored else plain] = name
    root = _find_root(unwrapped, family, model)
    # The readout lies beside the root or further out, and a bare decoder is saved without a root.
    layers = tuple(f"{name.partition('.')[0]}." for name in family.tensors.values())
    outer = ["", *(root[: dot.end()] for dot in re.finditer(r"\.", root))]
    return {
        name.removeprefix(prefix): original
        for prefix in outer
        for name, original in unwrapped.items()
        if name.startswith(prefix)
        and (prefix == root or name.removeprefix(prefix).startswith(layers))
        and not _BUFFER.fullmatch(name)
    }


def _find_root(names: Collection[str], family: Family, model: str) -> str:
    """Returns the prefix under which the decoder's tensors are stored."""
    # A tied embedding may be stored only as the readout, and the first block then shows the root.
    for layer in "embedding", "mlp_out":
        ending = f"{family.tensors[layer].format(0)}.weight"
        roots = {name.removesuffix(ending) for name in names if f".{name}".endswith(f".{ending}")}
        if roots & {family.root, ""}:
            break
        if len(roots) > 1:
            first, second, *_ = sorted(roots)
            raise InputError(
                f"{model} holds several models, under {first!r} and {second!r}; "
                "save the one that you mean with its own save_pretrained"
            )
        if roots:
            return roots.pop()
    return family.root
