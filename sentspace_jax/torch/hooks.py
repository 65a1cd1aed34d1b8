"""PyTorch hooks that add a vector's offset to a `transformers` model at the site of its fit.

`Shifts` serves the sites at blocks, and `Prefix` serves a prefix. `models/transformer/sites.py`
defines the sites. In shapes, B is the batch size, T the number of positions and S the size of the
offset. K is the number of slices that attention mixes, or 1 if z is no larger than the offset.
"""

import contextlib
import functools
import inspect
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.sites import Site

logger = logging.getLogger(__name__)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Decoder(NamedTuple):
    """A language model without its readout.

    Attributes:
        module: The module that takes the caller's ids and mask. In a model that also takes images,
            it is the one that joins them to the text, since that one may already expand the mask.
        config: The settings of the language model.
    """

    module: Any
    config: Any


def find_parts(model: Any) -> tuple[Any, Decoder, nn.ModuleList]:
    """Returns the causal language model inside any wrappers, its decoder and its blocks."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        # The class is asked, since wrappers pass on the attributes of the model within.
        if hasattr(type(module), "get_decoder"):
            decoder = module.get_decoder()  # type: ignore[operator, unused-ignore]
            for child in decoder.children():
                if isinstance(child, nn.ModuleList):
                    return module, Decoder(module.base_model, decoder.config), child
    raise InputError(
        f"steered takes a causal language model of transformers, not a {type(model).__name__}"
    )


@contextlib.contextmanager
def attached(hooks: "Shifts | Prefix | StartCheck") -> Iterator[None]:
    """Registers the hooks for the length of the block, so that every forward pass runs them.

    Code that `torch.compile` made earlier does not notice a new hook. Compiled code is therefore
    bypassed within the block, and works as before after it.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        for handle in hooks.register():
            stack.callback(handle.remove)
        yield


def computes_in_half(model: Any) -> bool:
    """Tests whether the model computes in bfloat16 or float16, by its weights or under autocast."""
    if any(torch.is_autocast_enabled(device) for device in ("cpu", "cuda")):
        return True
    return any(parameter.dtype.itemsize < 4 for parameter in model.parameters())


def says(model: Any, prompt: Sequence[int], text: Sequence[int], end_ids: Sequence[int]) -> bool:
    """Tests whether `generate` gives the text after the prompt, and then an end token if any."""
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
    """Hooks that add a slice of the offset to the input of each of a site's blocks."""

    def __init__(self, decoder: Decoder, blocks: nn.ModuleList, slices: np.ndarray, site: Site):
        self._decoder = decoder.module
        self._blocks = blocks
        self._site = site
        # An offloaded model has no single device, so this moves to where the first block runs.
        self._slices = torch.tensor(slices)  # [K, S]
        # These two describe the forward pass that is under way.
        self._offsets = self._slices[0]  # [S], or [B, T, S] under attention
        self._is_first: Tensor | None = None  # [B or 1, T]

    def register(self) -> Iterator[RemovableHandle]:
        """Registers the hooks one by one, and yields the handle that removes each."""
        if self._site.first_only:
            yield self._decoder.register_forward_pre_hook(self._find_first, with_kwargs=True)
        for index, block in enumerate(self._site.blocks):
            if block == len(self._blocks):
                shift = functools.partial(self._shift_output, index)
                yield self._blocks[-1].register_forward_hook(shift)
            else:
                shift = functools.partial(self._shift, index)
                yield self._blocks[block].register_forward_pre_hook(shift, with_kwargs=True)

    def _shift_output(self, index: int, block: nn.Module, _: Args, output: Any) -> Any:
        """Adds a slice to the output of the last block, which is the input of no other."""
        is_tuple = isinstance(output, tuple)
        shifted = self._shift(index, block, output if is_tuple else (output,), {})[0]
        return shifted if is_tuple else shifted[0]

    def _find_first(self, decoder: nn.Module, args: Args, kwargs: Kwargs) -> None:
        self._is_first = _positions(_by_name(decoder, args, kwargs)) == 0

    def _shift(self, index: int, _: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Adds the offset's slice to the input of the site's block number `index`."""
        hidden = _hidden(args, kwargs)
        if index == 0:
            self._slices = self._slices.to(hidden.device)
            self._offsets = self._slices[0]
        if index == 0 and len(self._slices) > 1:
            # Under attention, the state at the site's first block weighs the slices of z.
            state = hidden.float().tile(self._site.slices)
            state = nn.functional.normalize(state, dim=-1)
            self._offsets = (state @ self._slices.T).softmax(-1) @ self._slices
        shift = self._offsets.chunk(self._site.slices, -1)[index].to(hidden.device)
        if self._is_first is not None:
            shift = shift * self._is_first[..., None].to(hidden.device)
        return _shifted(args, kwargs, shift)


class Prefix:
    """Hooks that put a prefix of start tokens before each row, and remove its outputs again.

    The caller's ids, mask and logits keep their shapes, and only the cache is longer. The offset is
    added at the first block, because a decoder may scale the embeddings that it is given.
    """

    def __init__(self, decoder: Decoder, blocks: nn.ModuleList, slices: np.ndarray, start_id: int):
        self._decoder = decoder.module
        self._embed = decoder.module.get_input_embeddings()
        self._block = blocks[0]
        self._start_id = start_id
        # No state comes before a prefix, so attention gives the plain mean.
        offset = torch.tensor(slices.mean(axis=0))
        # Granite multiplies its input embeddings, and the offset is part of a prefix's embeddings.
        if decoder.config.model_type == "granite":
            offset = offset * decoder.config.embedding_multiplier
        self._offsets = offset.reshape(-1, decoder.config.hidden_size)  # [prefix, width]
        # These two describe the forward pass that is under way.
        self._length = 0  # the number of positions in the caller's input
        self._shift: Tensor | None = None  # [B, T, width]; None once the prefix is in the cache

    def register(self) -> Iterator[RemovableHandle]:
        """Registers the hooks one by one, and yields the handle that removes each."""
        yield self._decoder.register_forward_pre_hook(self._insert, with_kwargs=True)
        yield self._block.register_forward_pre_hook(self._add_offset, with_kwargs=True)
        yield self._decoder.register_forward_hook(self._remove)

    def _insert(self, decoder: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Adds the prefix to the decoder's mask and positions, and to its inputs unless cached."""
        given = _by_name(decoder, args, kwargs)
        count = len(self._offsets)
        inputs = given.get("inputs_embeds")
        if inputs is None:
            inputs = self._embed(given["input_ids"])
        rows, self._length, _ = inputs.shape
        cached = _cached(given)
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
        # The prefix goes after any left padding, or a sliding window would lose sight of it early.
        mask = mask.to(inputs.device)
        padding = (mask.cumsum(1) == 0).sum(1, keepdim=True)
        places = torch.arange(total, device=mask.device) - padding
        in_prefix = (places >= 0) & (places < count)
        mask = nn.functional.pad(mask, (count, 0)).masked_fill(in_prefix, 1)
        self._shift = None
        if not cached:
            inputs = nn.functional.pad(inputs, (0, 0, count, 0))
            # The embedding layer is called instead of indexed, because its weight may be offloaded.
            start = self._embed(torch.tensor([self._start_id], device=inputs.device))
            inputs = inputs.index_put((in_prefix,), start.to(inputs))
            offsets = self._offsets.to(inputs.device).repeat(rows, 1)
            self._shift = offsets.new_zeros(inputs.shape).index_put((in_prefix,), offsets)
        positions = (mask.long().cumsum(1) - 1).clamp(min=0)[:, cached:]
        changes = {"inputs_embeds": inputs, "attention_mask": mask, "position_ids": positions}
        if given.get("token_type_ids") is not None and not cached:
            # Gemma 3's processor marks text with 0, and the tokens of an image with 1.
            changes["token_type_ids"] = nn.functional.pad(given["token_type_ids"], (count, 0))
        given.pop("cache_position", None)  # the decoder then counts from its cache
        return (), given | changes | {"input_ids": None}

    def _add_offset(self, _: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        return (args, kwargs) if self._shift is None else _shifted(args, kwargs, self._shift)

    def _remove(self, _: nn.Module, args: Args, output: Any) -> Any:
        """Drops the prefix's positions from the decoder's output."""
        if isinstance(output, tuple):
            return (output[0][:, -self._length :], *output[1:])
        output.last_hidden_state = output.last_hidden_state[:, -self._length :]
        return output


class StartCheck:
    """A hook that warns, once, of an input that does not begin with the start token.

    The token is not put in, because the caller's ids, cache and logits would no longer line up.
    """

    def __init__(self, decoder: Decoder, start_id: int):
        self._decoder = decoder.module
        self._start_id = start_id
        self._has_warned = False

    def register(self) -> Iterator[RemovableHandle]:
        """Registers the hook, and yields the handle that removes it."""
        yield self._decoder.register_forward_pre_hook(self._check, with_kwargs=True)

    def _check(self, decoder: nn.Module, args: Args, kwargs: Kwargs) -> None:
        given = _by_name(decoder, args, kwargs)
        ids = given.get("input_ids")
        if self._has_warned or ids is None or _cached(given):
            return
        mask = given.get("attention_mask")
        is_first = (_positions(given) == 0).to(ids.device).expand_as(ids)
        if isinstance(mask, Tensor) and mask.shape == ids.shape:
            is_first = is_first & mask.to(ids.device).bool()
        if (ids[is_first] != self._start_id).any():
            self._has_warned = True
            logger.warning(
                f"this input lacks the start token (id {self._start_id}), which came before every "
                "prompt when the vector was made; put that id before the tokenizer's ids"
            )


def _hidden(args: Args, kwargs: Kwargs) -> Tensor:
    return args[0] if args else kwargs["hidden_states"]


def _shifted(args: Args, kwargs: Kwargs, shift: Tensor) -> tuple[Args, Kwargs]:
    """Adds `shift` to the input in a block's arguments. Only the sum is rounded to its dtype."""
    hidden = _hidden(args, kwargs)
    hidden = (hidden + shift.to(hidden.device)).to(hidden.dtype)
    if args:
        return (hidden, *args[1:]), kwargs
    return args, kwargs | {"hidden_states": hidden}


def _by_name(decoder: nn.Module, args: Args, kwargs: Kwargs) -> Kwargs:
    """Returns all the arguments of a call to the decoder as keyword arguments."""
    return dict(zip(inspect.signature(decoder.forward).parameters, args, strict=False)) | kwargs


def _cache(given: Kwargs) -> Any:
    """Returns the cache among a decoder's arguments, under either of the names that it may have."""
    return given.get("past_key_values") if given.get("cache") is None else given["cache"]


def _cached(given: Kwargs) -> int:
    """Returns the number of positions that the cache already holds."""
    cache = _cache(given)
    return 0 if cache is None else int(cache.get_seq_length())


def _positions(given: Kwargs) -> Tensor:
    """Returns each input's position in its text, not counting padding, of shape [B or 1, T]."""
    positions = given.get("position_ids")
    if positions is not None:
        return positions
    inputs = given["inputs_embeds"] if given.get("input_ids") is None else given["input_ids"]
    mask = given.get("attention_mask")
    length = inputs.shape[1]
    if isinstance(mask, Tensor) and mask.ndim == 2:
        return mask.long().cumsum(1)[:, -length:] - 1
    return _cached(given) + torch.arange(length)[None]
