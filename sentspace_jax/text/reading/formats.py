"""Choosing a file's format: by what the user said, then by its content and its name."""

import re
from collections.abc import Iterator

from sentspace_jax.storage.lfs import check_not_pointer
from sentspace_jax.text.reading import corpora, delimited, markup, structured
from sentspace_jax.text.reading.columns import Columns, Record
from sentspace_jax.text.reading.content import Content, open_content
from sentspace_jax.text.reading.source import TABLES, TextFile

# How each begins, in the order in which they are tried. Those in capitals are refused.
_SIGNS = {
    "RTF": r"\{\\rtf",
    "HTML": r"(?is)((<\?|<title>)[^>]*>|<!--.*?-->)?\s*<((!doctype )?html|head|body|meta|h1)\b",
    "TMX": r"(?s)<.*<tmx\b",  # whose segments are in both languages
    "wmt": r"(?is)(?=<(\?xml|!|mteval|dataset|(src|ref|tst)set|doc|seg)).*<seg[\s>]",
    "gigaword": r"<DOC",
    "talks": r"(?!<\?xml)((?s:.*)^ ?<talkid>|<(url|keywords|speaker|title|description)>.*</\2>)",
    "wikiextractor": r"<doc .*>\s*\n",
    "XML": r"(?s)<\?xml|<!DOCTYPE|<(?:CHAPTER|SPEAKER) ID|<(\w++)[^<>\n]*+>[ \t]*\n.*^</\1>",
    "conllu": r"(?=(?s:.*)\t_)((#.*)?\n)*+\d+(-\d+)?(\t[^\t\n]+){5}\t(\d+|_)(\t[^\t\n]+){3}$",
    "CoNLL of another kind": r"-DOCSTART-|# ?(sent_id|text|newdoc id|global.columns) ?=(?s:.*)^1\s",
    "R's table with spaces": r'"[^"\n]+"( "[^"\n]+")*+\n"1" ',
    "wikitext": r"= [^=\n]+ = *\n|(?s:.*)^ \n = = .+ = = \n \n",  # a title, or later a heading
    "json": r'\[\s*(\{\s*"|"([^"\\\n]|\\.)*+"\s*(,\s*"|\]\s*\Z))|\{\s*\n\s*"',
}


def read_records(
    file: TextFile, columns: Columns, *, held: bool = True, side: str = "", blocks: bool = False
) -> Iterator[Record]:
    """Streams all records of any file, blank and malformed ones included.

    Running text has only the first of the `columns`. Records that are `held` in memory have tighter
    limits. `side` is the default for a WMT file. With `blocks`, blank lines part a plain text.
    """
    is_several = sum(one.required for one in columns) > 1
    with open_content(file, held) as content:
        check_not_pointer(content.start, file)
        if content.start.startswith(b"PK\x03\x04"):
            records = structured.workbook_records(content, columns)
        elif content.start.startswith(b"PAR1") and content.binary_type:
            records = structured.parquet_records(content, columns)
        elif (kind := _choose_format(content, columns, is_several, blocks)) in ("csv", "tsv"):
            records = delimited.delimited_records(content, columns, kind)
        elif kind in TABLES:
            records = structured.json_records(content, columns)
        elif is_several:
            raise content.error(f"is read as {kind}, which has no columns: give a table")
        elif kind in ("gigaword", "iwslt", "wmt"):
            records = markup.markup_records(content, kind, side)
        else:
            records = getattr(corpora, kind)(content.lines())
        records = records if is_several else corpora.unwrap_wikitext(records)
        for count, record in enumerate(records, 1):
            yield record
            if count % 10_000 == 0:  # a long file does not keep its notices to its end
                content.warn()
        content.warn()


def _choose_format(content: Content, columns: Columns, is_several: bool, blocks: bool) -> str:
    file, head, binary_type = content.file, content.head.strip() + "\n", content.binary_type
    if binary_type and not file.encoding and ("\0" in head or "octet" not in binary_type):
        advice = "save it as text, or if it is text, give its --encoding"
        raise content.error(f"is a binary file ({binary_type}) or holds a NUL: {advice}")
    if not (file.encoding or content.encoding.lower().startswith("utf-8")):
        content.notice(f"read as {content.encoding}, not UTF-8; if it is garbled, give --encoding")
    flags = file.options.keys() & {"column", "delimiter", "quoting", "header"}
    if file.format == "text" and flags:
        raise content.error(f"is read as whole lines by --format text, so takes no --{min(flags)}")
    if file.format != "auto":
        return file.format
    has_columns = flags or is_several
    kind = next((kind for kind, sign in _SIGNS.items() if re.match(sign, head, re.M)), "")
    if kind[:1].isupper():
        advice = "fetch the right file, save it as text or CSV, or give a --format, such as text"
        raise content.error(f"is {kind}, which is not read: {advice}")
    if not kind or (has_columns and kind in ("conllu", "wikitext")):
        first = [structured.parse_json(line)[0] for line in re.findall(r"\S.*", head)[:3]]
        keys = [tuple(one) if isinstance(one, dict) else () for one in first or [None]]
        if columns[0].matches(keys[0]) or 2 * sum(map(bool, keys)) >= len(keys):
            kind = "jsonl"
        elif file.named_format in TABLES:
            return file.named_format
        elif has_columns or delimited.is_table(content, columns):
            kind = "csv"
        else:
            return "blocks" if blocks and re.search(r"\n[^\S\n]*\n", head) else "text"
    if kind == "wikitext" or (kind in TABLES and not (has_columns or file.named_format in TABLES)):
        content.notice(f"read as {kind}; --format text reads whole lines")
    return kind
