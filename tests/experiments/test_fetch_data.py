"""The data script, on a mirror that these tests fill with their own text."""

import gzip
import hashlib
import http.server
import re
import threading
from functools import partial

import pytest

from data import data_recipes as recipes
from data.data_sources import SETS, DataSet, File
from data.fetch_data import fetch
from sentspace_jax.errors import InputError
from tests import forking

OWL, FOX = b"An owl woke.\n", b"A fox slept.\n"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def sets(source, make=bytes):
    """The owl's file, from this source, and after it a set that is sound."""
    return {
        "owls": DataSet("By an owl", "CC0", {"owls/a.txt": File(sha256(OWL), [source], make)}),
        "foxes": DataSet("By a fox", "CC BY", {"foxes/b.txt": File(sha256(FOX), ["fox"])}),
    }


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/silent":
            self.rfile.read()  # until the client hangs up
        elif self.path == "/down" or self.server.asked == ["/busy"]:
            self.send_error(429)
        elif body := {"/owl": OWL, "/busy": OWL, "/fox": FOX, "/cut": OWL}.get(self.path):
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:4] if self.path == "/cut" else body)
        else:
            self.send_error(404)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_files_are_written_with_their_credit_and_only_wrong_ones_again(mirror, tmp_path, capsys):
    fetch(sets("owl"), tmp_path, mirror.url, 30)
    assert capsys.readouterr().out.splitlines() == [
        "owls: By an owl. Licence: CC0.",
        "  owls/a.txt: written",
        "foxes: By a fox. Licence: CC BY.",
        "  foxes/b.txt: written",
    ]
    (tmp_path / "foxes/b.txt").write_bytes(FOX[:4])
    with pytest.raises(InputError, match="1 of the files failed"):
        fetch(sets("owl"), tmp_path, mirror.url, 30)
    assert "give --overwrite" in capsys.readouterr().err
    fetch(sets("owl"), tmp_path, mirror.url, 30, overwrite=True)
    assert "owls/a.txt: already right" in capsys.readouterr().out
    assert mirror.asked == ["/owl", "/fox", "/fox"]
    assert contents(tmp_path) == {"owls/a.txt": OWL, "foxes/b.txt": FOX}


def test_files_that_share_a_source_download_it_once(mirror, tmp_path):
    files = {"a": File(sha256(OWL), ["owl"]), "b": File(sha256(OWL.upper()), ["owl"], bytes.upper)}
    fetch({"owls": DataSet("", "", files)}, tmp_path, mirror.url, 30)
    assert contents(tmp_path) == {"a": OWL, "b": OWL.upper()} and mirror.asked == ["/owl"]


@pytest.mark.parametrize(
    ("source", "make", "cause"),
    [
        ("gone", bytes, "/gone: Not Found"),
        ("cut", bytes, "/cut: IncompleteRead"),
        ("fox", bytes, f"SHA-256 would be {sha256(FOX)}, not {sha256(OWL)}"),
        ("owl", recipes.unpacked, "its source is damaged"),
        ("owl", recipes.segments, "its source is damaged"),
        ("owl", recipes.requests, "its source is damaged"),
        ("owl", partial(recipes.sentences, hashes=["0" * 12]), "lack 1 of its 1 sentences"),
    ],
)
def test_a_failure_is_one_line_and_loses_nothing(source, make, cause, mirror, tmp_path, capsys):
    (tmp_path / "owls").mkdir()
    (tmp_path / "owls/a.txt").write_bytes(b"older")
    with pytest.raises(InputError, match="1 of the files failed"):
        fetch(sets(source, make), tmp_path, mirror.url, 30, overwrite=True)
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("error: owls/a.txt: ") and cause in line
    assert contents(tmp_path) == {"owls/a.txt": b"older", "foxes/b.txt": FOX}


def test_a_busy_server_is_asked_again_but_not_for_ever(mirror, tmp_path, monkeypatch):
    monkeypatch.setattr("data.fetch_data._PAUSES", [1e-3] * 2)
    fetch(sets("busy"), tmp_path, mirror.url, 30)
    assert contents(tmp_path)["owls/a.txt"] == OWL
    with pytest.raises(InputError):
        fetch({"owls": sets("down")["owls"]}, tmp_path / "other", mirror.url, 30)
    assert mirror.asked == ["/busy"] * 2 + ["/fox"] + ["/down"] * 3


def test_a_silent_server_is_given_up(mirror, tmp_path, capsys):
    with pytest.raises(InputError):
        fetch({"owls": sets("silent")["owls"]}, tmp_path, mirror.url, 0.05)
    assert "timed out" in capsys.readouterr().err and not contents(tmp_path)


def test_a_folder_that_cannot_be_made_loses_no_other_set(mirror, tmp_path, capsys):
    (tmp_path / "owls").write_bytes(b"mine")
    with pytest.raises(InputError):
        fetch(sets("owl"), tmp_path, mirror.url, 30)
    assert capsys.readouterr().err.startswith("error: owls/a.txt: ")
    assert contents(tmp_path) == {"owls": b"mine", "foxes/b.txt": FOX}


def test_a_file_without_a_recipe_is_named_and_checked_but_never_made(tmp_path, capsys):
    files = {name: File(sha256(OWL)) for name in ("absent", "right", "wrong")}
    (tmp_path / "right").write_bytes(OWL)
    (tmp_path / "wrong").write_bytes(FOX)
    fetch({"owls": DataSet("", "", files)}, tmp_path, tmp_path.as_uri(), 30)
    _, absent, right, wrong = capsys.readouterr().out.splitlines()
    assert "absent: cannot be rebuilt" in absent and sha256(OWL) in absent
    assert "already right" in right and "differs from ours" in wrong
    assert contents(tmp_path) == {"right": OWL, "wrong": FOX}


def test_news_is_stripped_and_always_shuffled_alike():
    source = "\ufeffone\r\n two\r\nthree \r\nfour\r\nfünf\r\n".encode()
    assert recipes.shuffled(source).decode() == "three\ntwo\none\nfünf\nfour\n"
    assert recipes.passages(source, ranges=["2-3", "5-5"]).decode() == "two three\nfünf\n"


def test_talks_lose_their_markup_and_captions_their_blank_line():
    talk = b'<doc><title>Owls</title><seg id="1"> Owl &amp; fox. </seg><seg> Bye. </seg></doc>'
    assert recipes.segments(talk) == b"Owl & fox.\nBye.\n"
    assert recipes.unpacked(gzip.compress(OWL)) == recipes.unpacked(gzip.compress(OWL + b"\n"))
    assert recipes.unpacked(gzip.compress(OWL)) == OWL


def test_a_request_is_the_rewritten_prompt_and_not_the_one_that_asked_for_it():
    source = '{"prompt":"Simplify this.","model_output":"Describe a café."}\n'.encode()
    assert recipes.requests(source) == b'{"prompt": "Describe a caf\\u00e9."}\n'


def test_sentences_are_found_by_their_hashes():
    first = '<doc id="1">\nOwls\n\nOwls hunt. Dr. A. B. Owl flew 3\u00a0km.  Why? (None know.) \n'
    second = "It said “the owl’s here.” Then it left.\n</doc>\n"
    wanted = ['It said "the owl\'s here."', "Dr. A. B. Owl flew 3 km.", "(None know.)", "Why?"]
    hashes = [sha256(text.encode())[:12] for text in wanted]
    found = recipes.sentences(first.encode(), second.encode(), hashes=hashes)
    assert found.decode().splitlines() == wanted


def test_the_table_pins_every_source_and_has_every_checksum():
    files = {path: file for one in SETS.values() for path, file in one.files.items()}
    listed = (forking.ROOT / "experiments/data/SHA256SUMS").read_text().splitlines()
    assert sorted(f"{file.sha256}  {path}" for path, file in files.items()) == sorted(listed)
    for path, file in files.items():
        assert file.sources or path.startswith(("wikipedia/train", "wikipedia/articles"))
        assert all(re.fullmatch(r"[\w-]+/[\w-]+/[0-9a-f]{40}/[\w./-]+", s) for s in file.sources)
    page = (forking.ROOT / "docs/results/README.md").read_text()
    assert all(f"`{name}/`" in page and one.licence in page for name, one in SETS.items())


@pytest.mark.parametrize(
    ("flag", "lines"),
    [
        ("--sets=ted", ["Licence: CC BY-NC-ND", "ted/tst2013.txt: its SHA-256", "1 of the files"]),
        ("--sets=ted,owls", ["each of --sets must be one of news, ted"]),
        ("--mirror=mirror", ["--mirror must begin with"]),
    ],
)
def test_the_launcher_refuses_other_text_and_bad_flags(flag, lines, tmp_path):
    source = tmp_path / "mirror" / SETS["ted"].files["ted/tst2013.txt"].sources[0]
    source.parent.mkdir(parents=True)
    source.write_text("<doc><seg>An owl woke.</seg></doc>")
    flags = ["--output=data", flag]
    if not flag.startswith("--mirror"):
        flags.append(f"--mirror={(tmp_path / 'mirror').as_uri()}")
    log = tmp_path / "log"
    process = forking.start(["experiments/data/fetch_data.py", *flags], cwd=tmp_path, log=log)
    assert forking.finish(process) == 2 and not contents(tmp_path / "data")
    for wanted, line in zip(lines, log.read_text().splitlines(), strict=True):
        assert wanted in line
