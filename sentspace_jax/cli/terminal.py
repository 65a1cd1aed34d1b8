"""Showing text on a terminal without letting it act on the terminal."""

import io
import logging
import re
import sys

# Control codes, Unicode's line separators, direction overrides and unpaired surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spells out, as Python escapes, the characters that would move the cursor or recolour."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class _NoticeHandler(logging.Handler):
    """Writes above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable(record.getMessage()), file=sys.stderr)


def configure_streams(level: int) -> None:
    """Makes results UTF-8 in any locale, and sends the library's notices to standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    logger = logging.getLogger("sentspace_jax")
    logger.handlers = [_NoticeHandler()]
    logger.setLevel(level)
    logger.propagate = False
