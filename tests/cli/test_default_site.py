"""The default site is chosen for speed, and studies of the vectors stay at the middle block."""

from pathlib import Path

import pytest

import sentspace_jax as ss
from sentspace_jax.models.transformer import sites
from tests.helpers import CHAT_TEMPLATE, chat_folder, pretrained_folder


class EngineWantedError(BaseException):
    """Ends a command once it has chosen its space, and carries that space's site."""


@pytest.fixture(autouse=True)
def stopping_before_the_fit(monkeypatch):
    def engine(space, *arguments, **options):
        raise EngineWantedError(space.model.site)

    monkeypatch.setattr(ss.SentenceSpace, "engine", engine)
    monkeypatch.setattr(sites, "default_block", lambda depth: 2)  # the tiny model's is its middle


@pytest.mark.parametrize(
    ("command", "site"),
    [
        ("encode a.txt --output v.npz", "block:2"),
        ("encode a.txt --output v.npz --site block", "block:1"),
        ("interpolate a b", "block:1"),
        ("interpolate a b --site 2", "block:2"),
        ("steer a.txt --from a.txt --to b.txt", "block:1"),
        ("sweep a.txt --dims 32 --count 1 --max-tokens 9 --output out", "block:1"),
        ("sweep a.txt --dims 32 --count 1 --max-tokens 9 --output out --site 2", "block:2"),
        ("capacity a.txt --count 1 --output out", "block:1"),
    ],
)
def test_each_command_fits_at_its_site(run, tmp_path, command, site):
    Path("a.txt").write_text("An owl.\n")
    Path("b.txt").write_text("A fox.\n")
    with pytest.raises(EngineWantedError, match=site):
        run(*command.split(), "--model", chat_folder(tmp_path))


def test_half_precision_keeps_the_middle_block_unless_the_model_chats(tmp_path):
    half = pretrained_folder("llama-tied", tmp_path)
    assert ss.load(pretrained_folder("gpt2", tmp_path)).model.site == "block:2"
    assert ss.load(half).model.site == "block:1"
    (half / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    assert ss.load(half).model.site == "block:2"
