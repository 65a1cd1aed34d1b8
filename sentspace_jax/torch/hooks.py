"""PyTorch hooks that do in a `transformers` model what `models/transformer/sites.py` describes."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.sites import Site

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


def find_parts(model: Any) -> tuple[Any, Any, nn.ModuleList]:
    """Returns the causal language model inside any wrappers, its decoder and the decoder's blocks.

    The decoder is the model without its readout.
    """
    for module in model.modules() if isinstance(model, nn.Module) else ():
        # The class is asked, since wrappers pass on the attributes of the model within.
        if hasattr(type(module), "get_decoder"):
            decoder = module.get_decoder()  # type: ignore[operator, unused-ignore]
            for child in decoder.children():
                if isinstance(child, nn.ModuleList):
                    return module, decoder, child
    raise InputError(
        f"steered takes a causal language model of transformers, not a {type(model).__name__}"
    )


@contextlib.contextmanager
def attached(hooks: "Shifts | Prefix") -> Iterator[None]:
    """Within the block the hooks are registered, and every forward pass runs them.

    Code that `torch.compile` made earlier does not notice a new hook. So compiled code is set
    aside meanwhile, and is as it was afterwards.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for handle in hooks.register():
            stack.callback(handle.remove)
        yield


def computes_in_half(model: Any) -> bool:
    """Whether the model computes in bfloat16 or float16, by its weights or under autocast."""
    if any(torch.is_autocast_enabled(device) for device in ("cpu", "cuda")):
        return True
    return any(parameter.dtype.itemsize < 4 for parameter in model.parameters())


def says(model: Any, prompt: Sequence[int], text: Sequence[int], end_ids: Sequence[int]) -> bool:
    """Whether `generate` gives the text after the prompt, and then one of any `end_ids`."""
    device = model.device if model.device.type != "meta" else "cpu"
    ids = torch.tensor([prompt], device=device)
    [output] = model.generate(
        input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=len(text) + 1
    )
    said = output[len(prompt) :].tolist()
    if not end_ids:
        return said[: len(text)] == list(text)
    return said[:-1] == list(text) and said[-1] in end_ids


class Shifts:
    """Adds a slice of the offset to the input of each of a site's blocks."""

    def __init__(self, decoder: Any, blocks: nn.ModuleList, slices: np.ndarray, site: Site):
        self._decoder, self._blocks, self._site = decoder, blocks, site
        # An offloaded model has no one device, so this moves to where the first block runs.
        self._slices = torch.tensor(slices)  # [K, S]
        # Of the forward pass that is under way.
        self._offsets = self._slices[0]  # [S], or [B, T, S] under attention
        self._is_first: Tensor | None = None  # [B or 1, T]

    def register(self) -> Iterator[RemovableHandle]:
        """Adds the hooks, one for each handle."""
        if self._site.first_only:
            yield self._decoder.register_forward_pre_hook(self._find_first, with_kwargs=True)
        for index, block in enumerate(self._site.blocks):
            shift = functools.partial(self._shift, index)
            yield self._blocks[block].register_forward_pre_hook(shift, with_kwargs=True)

    def _find_first(self, decoder: nn.Module, args: Args, kwargs: Kwargs) -> None:
        self._is_first = _positions(_by_name(decoder, args, kwargs)) == 0

    def _shift(self, index: int, _: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        hidden = _hidden(args, kwargs)
        if index == 0:
            self._slices = self._slices.to(hidden.device)
            self._offsets = self._slices[0]
        if index == 0 and len(self._slices) > 1:
            state = hidden.float().tile(self._site.slices)
            state = nn.functional.normalize(state, dim=-1)
            self._offsets = (state @ self._slices.T).softmax(-1) @ self._slices
        shift = self._offsets.chunk(self._site.slices, -1)[index].to(hidden.device)
        if self._is_first is not None:
            shift = shift * self._is_first[..., None].to(hidden.device)
        return _shifted(args, kwargs, shift)


class Prefix:
    """Puts start tokens before each row's first token, and takes their outputs away again.

    The caller's ids, mask and logits keep their shapes. Only the cache is longer. The offset is
    added at the first block, since a decoder may scale the embeddings that it is given.
    """

    def __init__(self, decoder: Any, blocks: nn.ModuleList, slices: np.ndarray, start_id: int):
        self._decoder, self._embed, self._block = decoder, decoder.get_input_embeddings(), blocks[0]
        self._start_id = start_id
        # No state comes before a prefix, so attention gives the plain mean.
        offset = torch.tensor(slices.mean(axis=0))
        self._offsets = offset.reshape(-1, decoder.config.hidden_size)  # [prefix, width]
        # Of the forward pass that is under way.
        self._length = 0  # of the caller's input
        self._shift: Tensor | None = None  # [B, T, width]; None once the prefix is in the cache

    def register(self) -> Iterator[RemovableHandle]:
        """Adds the hooks, one for each handle."""
        yield self._decoder.register_forward_pre_hook(self._insert, with_kwargs=True)
        yield self._block.register_forward_pre_hook(self._add_offset, with_kwargs=True)
        yield self._decoder.register_forward_hook(self._remove)

    def _insert(self, decoder: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        given, count = _by_name(decoder, args, kwargs), len(self._offsets)
        inputs = given.get("inputs_embeds")
        if inputs is None:
            inputs = self._embed(given["input_ids"])
        (rows, self._length, _), cached = inputs.shape, _cached(given)
        total = (cached or count) + self._length
        mask = given.get("attention_mask")
        if mask is None:
            mask = torch.ones(rows, total - count, dtype=torch.long, device=inputs.device)
        fixed = getattr(_cache(given), "is_compileable", False)
        if fixed or getattr(mask, "shape", None) != (rows, total - count):
            raise InputError(
                "a prefix needs a plain attention mask and a dynamic cache that generate starts "
                "itself; otherwise export it with --format peft"
            )
        # After any left padding, so that a sliding window sees it as it would without.
        mask = mask.to(inputs.device)
        padding = (mask.cumsum(1) == 0).sum(1, keepdim=True)
        places = torch.arange(total, device=mask.device) - padding
        in_prefix = (places >= 0) & (places < count)
        mask = nn.functional.pad(mask, (count, 0)).masked_fill(in_prefix, 1)
        self._shift = None
        if not cached:
            inputs = nn.functional.pad(inputs, (0, 0, count, 0))
            # The embedding is called, and its weight never read, since that may be offloaded.
            start = self._embed(torch.tensor([self._start_id], device=inputs.device))
            inputs = inputs.index_put((in_prefix,), start.to(inputs))
            offsets = self._offsets.to(inputs.device).repeat(rows, 1)
            self._shift = offsets.new_zeros(inputs.shape).index_put((in_prefix,), offsets)
        positions = (mask.long().cumsum(1) - 1).clamp(min=0)[:, cached:]
        changes = {"inputs_embeds": inputs, "attention_mask": mask, "position_ids": positions}
        given.pop("cache_position", None)  # the decoder then counts from its cache
        return (), given | changes | {"input_ids": None}

    def _add_offset(self, _: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        return (args, kwargs) if self._shift is None else _shifted(args, kwargs, self._shift)

    def _remove(self, _: nn.Module, args: Args, output: Any) -> Any:
        if isinstance(output, tuple):
            return (output[0][:, -self._length :], *output[1:])
        output.last_hidden_state = output.last_hidden_state[:, -self._length :]
        return output


def _hidden(args: Args, kwargs: Kwargs) -> Tensor:
    return args[0] if args else kwargs["hidden_states"]


def _shifted(args: Args, kwargs: Kwargs, shift: Tensor) -> tuple[Args, Kwargs]:
    """A block's arguments, with `shift` added to its input. Only the sum is rounded to its type."""
    hidden = _hidden(args, kwargs)
    hidden = (hidden + shift.to(hidden.device)).to(hidden.dtype)
    if args:
        return (hidden, *args[1:]), kwargs
    return args, kwargs | {"hidden_states": hidden}


def _by_name(decoder: nn.Module, args: Args, kwargs: Kwargs) -> Kwargs:
    return dict(zip(inspect.signature(decoder.forward).parameters, args, strict=False)) | kwargs


def _cache(given: Kwargs) -> Any:
    """Older versions of transformers call it past_key_values."""
    return given.get("past_key_values") if given.get("cache") is None else given["cache"]


def _cached(given: Kwargs) -> int:
    return 0 if (cache := _cache(given)) is None else int(cache.get_seq_length())


def _positions(given: Kwargs) -> Tensor:
    """[B or 1, T]: each input's place in its text, which padding is no part of."""
    if (positions := given.get("position_ids")) is not None:
        return positions
    inputs = given["inputs_embeds"] if given.get("input_ids") is None else given["input_ids"]
    mask, length = given.get("attention_mask"), inputs.shape[1]
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return mask.long().cumsum(1)[:, -length:] - 1
    return _cached(given) + torch.arange(length)[None]
