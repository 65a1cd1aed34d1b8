"""Self-contained HTML in which any text stays text. It has no script, and loads nothing."""

import dataclasses
import html
from collections.abc import Iterable, Sequence

from sentspace_jax.storage.files import PathLike, atomic_write
from sentspace_jax.text.display import printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# Every rule is scoped, as a notebook puts the body straight into its own document.
_STYLE = """
.sentspace { font: 15px/1.8 system-ui, sans-serif; color: #111; background: #fff;
  max-width: 70em; padding: 0.5em 1em }
.sentspace .entry { border-top: 1px solid #ddd; padding: 0.4em 0 }
.sentspace .row { display: grid; grid-template-columns: 10em 1fr }
.sentspace .label { color: #555; font-size: 13px }
.sentspace .text { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext }
.sentspace .token { border-right: 1px solid #fff }
.sentspace .token:empty { padding-left: 0.3em }
.sentspace .end::after { content: "\\25A0"; color: #777 }
.sentspace .wrong { outline: 2px solid #111 }
.sentspace table { border-collapse: collapse }
.sentspace th, .sentspace td { padding: 0 1em 0 0; text-align: left; white-space: pre }
"""
_ORANGE, _BLUE = "230,97,1", "33,102,222"


class Markup(str):
    """HTML that `element` made. Any other string is text."""


def element(tag: str, *children: str, **attributes: str) -> Markup:
    """Escapes the attributes, and every child that is not `Markup`. Write `class` as `class_`."""
    inside = "".join(one if isinstance(one, Markup) else _escape(one) for one in children)
    pairs = "".join(f' {name.rstrip("_")}="{_escape(value)}"' for name, value in attributes.items())
    return Markup(f"<{tag}{pairs}>{inside}</{tag}>")


def _escape(text: str) -> str:
    return html.escape(printable(text))


def token(piece: str, shade: float, tooltip: str, *classes: str) -> Markup:
    """A token on a ground from blue, at a shade of -1, to orange, at 1."""
    strength = 0.75 * min(abs(shade), 1)
    ground = f"background:rgba({_ORANGE if shade > 0 else _BLUE},{strength:.3f})"
    return element("span", piece, class_=" ".join(["token", *classes]), style=ground, title=tooltip)


def row(label: str, content: Iterable[str]) -> Markup:
    """A line of text beside its label."""
    text = element("div", *content, class_="text")
    return element("div", element("div", label, class_="label"), text, class_="row")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Markup:
    """A plain table."""
    lines = [[element("th", cell) for cell in header]]
    lines += [[element("td", cell) for cell in cells] for cells in rows]
    return element("table", *(element("tr", *line) for line in lines))


@dataclasses.dataclass(frozen=True, repr=False)
class Page:
    """A page to save, which a notebook also shows inline."""

    title: str
    parts: Sequence[Markup]

    def __repr__(self) -> str:
        return f"<Page: {self.title}>"

    def _repr_html_(self) -> str:
        # The last two classes keep a notebook from reading dollar signs as mathematics.
        classes = "sentspace tex2jax_ignore mathjax_ignore"
        body = element("div", element("h2", self.title), *self.parts, class_=classes)
        return f"<style>{_STYLE}</style>{body}"

    @property
    def html(self) -> str:
        """The whole document."""
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width">'
            f"{element('title', self.title)}</head><body>{self._repr_html_()}</body></html>\n"
        )

    def save(self, path: PathLike) -> None:
        """Writes the document atomically."""
        with atomic_write(path) as file:
            file.write(self.html.encode())
