"""What a network can do beyond the members that `base.Model` requires.

A network opts in to each capability by having an optional member. This module is the one place that
looks for those members. The rest of the library reads the `Capabilities` record.
"""

from typing import Any, NamedTuple


class Capabilities(NamedTuple):
    """The optional members of one network. `base.Model` describes each member's contract.

    Attributes:
        costly: Whether one position takes so much arithmetic that compiling and copying are cheap
            beside it, as in a pretrained transformer. It chooses defaults, such as the solver's
            settings, so it can change the vector that is found, but not how a vector is judged.
        acts_at_start: Whether the offset enters at only one early position.
        acts_late: Whether the offset enters only above the middle of the network.
        prefix_length: The number of positions that the offset adds before the start token.
        normalizes_prefix: Whether there is a prefix, and every layer reads it through a norm.
        can_pack: Whether several sentences can lie end to end in one sequence (`packs`).
        can_skip_padding: Whether a pass can stop at a sentence's end (`features_up_to`).
        can_skip_attended_padding: Whether it can do so under a vector that is attended to
            (`attended_features_up_to`).
        can_prefill: Whether a decoder can read many prompt tokens in one pass (`prefill`).
        can_decode_above_site: Whether a decoder can start from the result of `precompute`
            (`decodes_above_site`).
        can_change_site: Whether the offset can be added elsewhere (`at_site`).
        site: The network's own spelling of where it adds the offset, or None if it does not say.
        can_shard: Whether the weights can be split over devices (`partition_specs`).
        has_states_at_offset: Whether one pass gives the states that the offset is added to.
        unit_groups: The size of each group of inner units, or None if the network shows none.
        groups_at_offset: The names of the groups that the offset is added to, in order.
        weight_dtype: The type in which the large matrices are held.
        weights_after_offset: The multiply-adds at one position that depend on the offset, or None
            if the network does not say.
        activation_memory: The network's own count of the memory of its passes, or None.
    """

    costly: bool
    acts_at_start: bool
    acts_late: bool
    prefix_length: int
    normalizes_prefix: bool
    can_pack: bool
    can_skip_padding: bool
    can_skip_attended_padding: bool
    can_prefill: bool
    can_decode_above_site: bool
    can_change_site: bool
    site: str | None
    can_shard: bool
    has_states_at_offset: bool
    unit_groups: dict[str, int] | None
    groups_at_offset: tuple[str, ...]
    weight_dtype: str
    weights_after_offset: int | None
    activation_memory: Any


def capabilities_of(network: object) -> Capabilities:
    """Reads the optional members of a network. It computes nothing, so it also works under `jit`.

    Args:
        network: A `base.Model`, or None for a network that has no optional member.

    Returns:
        The record of what the network can do.
    """
    teacher_forcing = ("features", "precompute")
    site = getattr(network, "site", None)
    return Capabilities(
        costly=getattr(network, "costly", False),
        acts_at_start=getattr(network, "acts_at_start", False),
        acts_late=getattr(network, "acts_late", False),
        prefix_length=getattr(network, "prefix_length", 0),
        normalizes_prefix=getattr(network, "normalizes_prefix", False),
        can_pack=declares(network, "packs", about=teacher_forcing),
        can_skip_padding=declares(network, "features_up_to", about=teacher_forcing),
        can_skip_attended_padding=declares(
            network, "attended_features_up_to", about=teacher_forcing
        ),
        can_prefill=declares(network, "prefill", about=("step",)),
        can_decode_above_site=declares(network, "decodes_above_site", about=("step", "precompute")),
        can_change_site=hasattr(network, "at_site"),
        site=None if site is None else str(site),
        can_shard=hasattr(network, "partition_specs"),
        has_states_at_offset=hasattr(network, "states_at_offset"),
        unit_groups=getattr(network, "unit_groups", None),
        groups_at_offset=getattr(network, "groups_at_offset", ()),
        weight_dtype=getattr(network, "weight_dtype", "float32"),
        weights_after_offset=getattr(network, "weights_after_offset", None),
        activation_memory=getattr(network, "activation_memory", None),
    )


def declares(part: object, member: str, *, about: tuple[str, ...]) -> bool:
    """Tells whether an object has an optional member that still describes its methods.

    Some members are shortcuts for a method, or promises about one. A subclass that overrides the
    method inherits a member that is no longer true, and using it would give wrong results silently.

    Args:
        part: A network or an objective.
        member: The name of the optional member.
        about: The names of the methods that the member describes.

    Returns:
        True if the member is set, by the class that defines those methods or by a subclass of it.
    """
    for owner in type(part).__mro__:
        if member in vars(owner):
            return bool(getattr(part, member))
        if vars(owner).keys() & about:
            break
    return False
