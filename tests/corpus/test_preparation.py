import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.corpus import folder as layout, pipeline, sentences
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import learn_merges
from tests.helpers import CORPUS, read_rows
from tests.training.runs import flip_a_bit, snapshot

DOCUMENTS = Path(__file__).parents[2] / "examples" / "documents.txt"
SETTINGS = ss.PreparationSettings(merges=40, dev_share=0.2, test_share=0.2, splitter="trained")


def parts(corpus):
    return {
        part: Path(corpus.preprocessed(part)).read_text().splitlines()
        for part in ("train", "dev", "test")
    }


def dated(tmp_path, *days):
    path = tmp_path / "dated.jsonl"
    path.write_text("\n".join(json.dumps({"text": f"On {day}.", "date": day}) for day in days))
    return path


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return ss.prepare(DOCUMENTS, tmp_path_factory.mktemp("prepared"), SETTINGS)


def test_moses_comes_before_lowercasing_and_escapes_nothing():
    preprocess = Preprocessing(lowercase=True, moses=True)
    assert preprocess("Mr. Hale isn't <in> R&D yet.") == "mr. hale isn 't < in > r & d yet ."


def test_every_sentence_lands_once_and_documents_stay_whole(prepared):
    found = parts(prepared)
    assert sum(map(len, found.values())) == 80
    assert all(len(lines) % 5 == 0 and lines for lines in found.values())
    [home] = [lines for lines in found.values() if "mr. hale sold the tickets ." in lines]
    assert "the ferry came back at noon ." in home
    originals = ss.read_sentences(prepared.original("dev"))
    assert list(map(prepared.preprocessing, originals)) == found["dev"] != originals
    assert (prepared.record["splitter"], prepared.record["merges"]) == ("trained", 40)


def test_merges_are_counted_as_the_paper_counts_them():
    tokenizer, merges = learn_merges(dict.fromkeys(" ".join(CORPUS).split(), 50), 25)
    pieces = [tokenizer._pieces.id_to_piece(one) for one in tokenizer.learned_ids()]
    assert merges == sum(len(piece) > 1 for piece in pieces) == 25
    assert learn_merges({"ab": 5}, 20_000)[1] < 10


def test_workers_and_batches_do_not_change_the_result(prepared, tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "_BATCH_CHARACTERS", 200)
    monkeypatch.setattr(pipeline, "_CHUNK_SENTENCES", 7)
    again = ss.prepare(DOCUMENTS, tmp_path, SETTINGS, workers=2)
    assert (parts(again), again.record) == (parts(prepared), prepared.record)


def test_long_sentences_are_left_out_and_counted(tmp_path):
    corpus = ss.prepare(DOCUMENTS, tmp_path, dataclasses.replace(SETTINGS, max_tokens=12))
    lengths = [
        len(corpus.tokenizer().encode(line)) for part in parts(corpus).values() for line in part
    ]
    too_long = sum(counts["too_long"] for counts in corpus.record["counts"].values())
    assert (max(lengths), len(lengths) + too_long) == (12, 80) and too_long


def test_a_split_by_date_begins_on_the_days_given(tmp_path):
    raw = dated(tmp_path, "2010-10-31", "2010-11-01", "2010-11-30", "2010-12-01")
    settings = dataclasses.replace(SETTINGS, dev_from="2010-11", test_from="2010-12", moses=False)
    assert parts(ss.prepare(raw, tmp_path / "out", settings)) == {
        "train": ["on 2010-10-31."],
        "dev": ["on 2010-11-01.", "on 2010-11-30."],
        "test": ["on 2010-12-01."],
    }


def test_a_split_by_file(tmp_path, corpus):
    found = parts(ss.prepare(corpus, tmp_path / "out", SETTINGS, dev=DOCUMENTS))
    assert list(map(len, found.values())) == [len(CORPUS), 80, 0]


def test_a_malformed_document_stops_the_run_or_is_skipped(tmp_path, capsys):
    raw = dated(tmp_path, "2010-01-01", "soon", "2010-11-02")
    arguments = ["prepare", str(raw), "--output", str(tmp_path / "out")]
    arguments += ["--dev-from", "2010-11", "--test-from", "2010-12"]
    assert main(arguments) == 2
    assert f"{raw}, line 2: the document has no date" in capsys.readouterr().err
    assert not list((tmp_path / "out").iterdir())
    assert main([*arguments, "--skip-malformed"]) == 0
    out, err = capsys.readouterr()
    assert err.count("line 2") == 1 and "dev: 1 document, 1 sentence," in out


def test_the_working_folder_goes_where_an_open_file_cannot(tmp_path, open_files_stay):
    ss.prepare(DOCUMENTS, tmp_path, SETTINGS, workers=1)
    assert {path.name for path in tmp_path.iterdir()} == {layout.RECORD, *layout.FILES}


def test_a_run_that_stopped_before_its_record_starts_over(prepared, tmp_path, monkeypatch):
    def interrupted(folder, identity, **more):
        if more:
            raise KeyboardInterrupt
        record(folder, identity)

    record = JobFolder.record
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(JobFolder, "record", interrupted)
        ss.prepare(DOCUMENTS, tmp_path, SETTINGS, workers=1)
    assert parts(ss.prepare(DOCUMENTS, tmp_path, SETTINGS, workers=1)) == parts(prepared)


def test_a_finished_folder_is_reused_and_replaced_only_on_request(prepared, tmp_path):
    assert ss.prepare(DOCUMENTS, prepared.folder, SETTINGS) == prepared
    folder = shutil.copytree(prepared.folder, tmp_path / "copy")
    (folder / "notes.txt").write_text("mine")
    before = snapshot(folder)
    with pytest.raises(ss.InputError, match=r"merges was 40 and is now 41.*--overwrite"):
        ss.prepare(DOCUMENTS, folder, dataclasses.replace(SETTINGS, merges=41))
    with pytest.raises(ss.InputError, match="no train sentence"):
        ss.prepare(DOCUMENTS, folder, dataclasses.replace(SETTINGS, max_tokens=1), overwrite=True)
    assert snapshot(folder) == before
    flags = f"--output={folder}", "--merges=41", "--dev-share=0.2", "--overwrite"
    assert main(["prepare", str(DOCUMENTS), *flags]) == 0
    assert layout.PreparedCorpus.open(folder).record["merges"] == 41
    assert (folder / "notes.txt").read_text() == "mine"


def test_other_files_an_input_and_a_model_are_not_replaced(tmp_path, tiny_folders):
    raw = shutil.copy(DOCUMENTS, tmp_path / "dev.txt")
    with pytest.raises(ss.InputError, match="is not empty"):
        ss.prepare(DOCUMENTS, tmp_path, SETTINGS)
    with pytest.raises(ss.InputError, match="would overwrite the input"):
        ss.prepare(DOCUMENTS, tmp_path, SETTINGS, dev=raw, overwrite=True)
    with pytest.raises(ss.InputError, match="holds a model"):
        ss.prepare(DOCUMENTS, tiny_folders[0], SETTINGS, overwrite=True)
    assert snapshot(tmp_path) == {"dev.txt": DOCUMENTS.read_bytes()}


def test_a_tilde_is_the_home_folder_and_no_file_names_it(prepared, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shutil.copy(DOCUMENTS, "raw.txt")
    ss.prepare("~/raw.txt", "~/corpus", SETTINGS, workers=1)
    assert snapshot(tmp_path / "corpus") == snapshot(prepared.folder)
    assert not Path("~").exists()


@pytest.mark.parametrize("name", layout.FILES)
def test_a_damaged_file_is_not_trained_on_and_is_prepared_again(prepared, tmp_path, name):
    folder = shutil.copytree(prepared.folder, tmp_path / "copy")
    flip_a_bit(folder / name)
    if name in ("tokenizer.model", "train.preprocessed.txt", "dev.preprocessed.txt"):
        with pytest.raises(ss.InputError, match=f"{name} is missing or has changed"):
            ss.train(folder, tmp_path / "model")
    ss.prepare(DOCUMENTS, folder, SETTINGS, workers=1)
    assert snapshot(folder) == snapshot(prepared.folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dev_share": 1e-9}, "none of 16 documents fell to the dev part"),
        ({"dev_share": 0.9}, "less than 1"),
        ({"dev_from": "2010-11"}, "needs dev_from and test_from"),
        ({"dev_from": "2011", "test_from": "2010"}, "must come before"),
        ({"max_tokens": 1}, "no train sentence has 1 tokens"),
    ],
)
def test_settings_that_cannot_work_are_named(tmp_path, changes, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.prepare(DOCUMENTS, tmp_path, dataclasses.replace(SETTINGS, **changes))


def test_a_model_keeps_the_preprocessing_and_applies_it(prepared, tmp_path, capsys):
    model, rows = tmp_path / "model", tmp_path / "r.jsonl"
    flags = "--units=8", "--steps=1", "--sentences=30", "--byte-noise=0", "--max-tokens=23"
    assert main(["train", str(prepared.folder), "--output", str(model), *flags]) == 0
    assert "30 sentences" in capsys.readouterr().err
    assert (model / "tokenizer.model").read_bytes() == prepared.tokenizer().serialized
    main(
        [
            "recover",
            f"--model={model}",
            "--text=Paris, at last.",
            "--max-tokens=1",
            f"--output={rows}",
        ]
    )
    assert "Paris, at last.  (changed by preprocessing)" in capsys.readouterr().out
    [row] = read_rows(rows)
    assert (row["text"], row["preprocessed"]) == ("paris , at last .", True)
