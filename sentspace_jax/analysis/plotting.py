"""What every figure shares. It draws without pyplot, so it needs no screen and keeps no state."""

from pathlib import Path

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.text.display import printable

with needs_extra("study", "drawing"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = "png", "svg", "pdf"


def new_figure(columns: float, rows: float) -> Figure:
    """Room for this many panels and a legend."""
    return Figure(figsize=(3.1 * columns + 2, 2.1 * rows + 1), layout="constrained")


def as_label(value: object) -> str:
    """Names come from users, and matplotlib would read dollar signs as mathematics."""
    return printable(str(value)).replace("$", r"\$")


def lighten(panel: Axes) -> None:
    """A faint grid, and no frame above or to the right."""
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)


def figure_format(path: PathLike) -> str:
    """Refuses a name whose suffix is no format."""
    if (suffix := Path(path).suffix.lower()[1:]) not in _FORMATS:
        raise InputError(f"a figure's name must end in .{', .'.join(_FORMATS)}, not {path}")
    return suffix


def save_figure(figure: Figure, path: PathLike) -> None:
    """Writes it atomically."""
    kind = figure_format(path)
    metadata = {"Software": None} if kind == "png" else None
    with atomic_write(path) as file:
        figure.savefig(file, format=kind, dpi=110, metadata=metadata)
