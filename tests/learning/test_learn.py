"""`ss.learn` on a tiny random transformer, whose tokens are bytes."""

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.learning import own_text, trainer
from sentspace_jax.learning.runner import Runner
from sentspace_jax.space.prompts import read_prompts
from tests.gguf_models import tiny_gguf
from tests.helpers import CHAT_TEMPLATE, change_json, chat_folder, run_command

PROMPTS = [f"{a}{b}?" for a in "abcd" for b in "wxyz"]
NEW = ["ex?", "fy?", "gq?", "hh?"]
YES = ["y"] * len(PROMPTS)
NO = ["n"] * len(PROMPTS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def model(folder):
    return ss.load(folder).model


@pytest.fixture(scope="module")
def vector(model):
    return ss.learn(model, YES, prompts=PROMPTS, chat=True, system="s")


def test_a_vector_carries_over_and_its_report_is_what_score_finds(model):
    vector = ss.learn(model, YES, prompts=PROMPTS, dev=(["y"] * 4, NEW))
    space = ss.load_for(vector, model)
    report = vector.report
    assert (report.source, report.examples, report.held_out) == ("examples", 16, 4)
    for row in report.rows:
        scores = space.score(["y"] * 4, vector, prompts=NEW, strength=row.strength)
        assert row.loss == pytest.approx(np.log(scores.total_perplexity), abs=1e-3)
    assert report.at(1).loss < report.at(0).loss
    assert report.at(0).kl == pytest.approx(0, abs=1e-6)
    assert 1e-6 < report.at(0.5).kl < report.at(1).kl < report.at(1.5).kl
    assert report.size == pytest.approx(space.sizes(vector)[0], rel=1e-4)


def test_the_result_is_an_ordinary_vector_file_that_holds_no_example(vector, tmp_path):
    vector.save(tmp_path / "v.npz")
    saved = ss.Vectors.load(tmp_path / "v.npz")
    assert (len(saved), saved.injection["site"], saved.is_learned) == (1, "block:2", True)
    assert (saved.chat, saved.framing.system, saved.prompts) == (True, "s", None)
    assert saved.report == vector.report and saved.fitting == vector.fitting
    assert (0.5 * saved).report is None
    with np.load(tmp_path / "v.npz") as arrays:
        assert not any(PROMPTS[0] in str(array) for array in arrays.values())
    for format in ("gguf", "safetensors"):
        ss.export_vectors(saved, tmp_path / f"v.{format}", format=format)
        np.testing.assert_array_equal(ss.Vectors.load(tmp_path / f"v.{format}").z, saved.z)


def test_the_neutral_text_keeps_the_model_close(model, vector, monkeypatch):
    monkeypatch.setattr(trainer.losses, "NEUTRAL_WEIGHT", 0.0)
    free = ss.learn(model, YES, prompts=PROMPTS, chat=True, system="s")
    assert vector.report.at(1).kl < 0.5 * free.report.at(1).kl


def test_preferences_are_learned_in_their_direction(model):
    def margin(vector):
        space = ss.load_for(vector, model)
        yes, no = (space.score([text] * 4, vector, prompts=NEW).log_prob for text in "yn")
        return (yes - no).mean()

    forward = ss.learn(model, YES, rejected=NO, prompts=PROMPTS)
    backward = ss.learn(model, NO, rejected=YES, prompts=PROMPTS)
    assert margin(backward) < margin(0 * forward) < margin(forward)
    assert forward.report.at(0).loss == pytest.approx(np.log(2), abs=1e-5)


@pytest.mark.parametrize("chat", [False, True])
def test_the_teacher_reads_the_imitated_prompt_and_the_student_does_not(model, chat, monkeypatch):
    seen = set()
    references = Runner.references
    monkeypatch.setattr(Runner, "references", lambda s, i: seen.update(i) or references(s, i))
    vector = ss.learn(model, prompts=PROMPTS[:5], imitate="SHOUT", chat=chat)
    taught = [item for item in seen if item.teacher]
    # Outside a chat, the four prompts that are trained on are also read without the start token.
    assert len(taught) == (5 if chat else 9)
    assert vector.framing.system == "" and "SHOUT" not in str(vector.fitting)
    for [student], teacher in taught:
        before = model.tokenizer.decode(teacher.ids[: -teacher.scored])
        assert ("s:SHOUT" if chat else "SHOUT\n") in before
        assert "SHOUT" not in model.tokenizer.decode(student.ids[: -student.scored])
        assert student.targets == teacher.targets
    assert vector.report.source == "imitation" and vector.report.at(0).loss > 0


def test_one_long_prompt_shortens_no_other_answer(model):
    space = ss.load(model)
    prompts = read_prompts(model, ["a?", "x" * 76], chat=False)
    alone, beside = (own_text.continued(space, given, 0, False) for given in (prompts[:1], prompts))
    assert alone[0] == beside[0] and alone[0].scored > 8


def test_examples_that_are_also_held_out_are_not_trained_on(model):
    report = ss.learn(model, YES, prompts=PROMPTS, dev=(YES[:3], PROMPTS[:3]), steps=1).report
    assert (report.examples, report.held_out) == (13, 3)


def test_a_changed_chat_template_makes_another_job(tmp_path):
    options = {"prompts": PROMPTS, "chat": True, "steps": 1, "output": tmp_path / "v.npz"}
    folder = chat_folder(tmp_path)
    ss.learn(folder, YES, **options)
    change_json(folder / "tokenizer_config.json", chat_template=f"!{CHAT_TEMPLATE}")
    with pytest.raises(ss.InputError, match="chat template was"):
        ss.learn(folder, YES, **options)


def test_kept_prompts_move_less_than_they_otherwise_would(model, vector):
    kept = ss.learn(model, YES, prompts=PROMPTS, chat=True, system="s", keep=NEW)
    space = ss.load_for(vector, model)
    plain, free, held = (
        space.score(["y"] * 4, z, prompts=NEW).log_prob for z in (0 * vector, vector, kept)
    )
    assert np.abs(held - plain).sum() < np.abs(free - plain).sum()
    assert kept.report.at(1).kept_kl > 0 and vector.report.at(1).kept_kl is None


def test_a_run_stops_when_the_held_out_examples_gain_nothing(model, monkeypatch):
    judge = trainer.Judge._judge
    calls = iter(range(1, 100))

    def worsening(self, z):
        return judge(self, 0 * z)._replace(objective=next(calls) if z.any() else 0)

    monkeypatch.setattr(trainer.Judge, "_judge", worsening)
    with pytest.raises(ss.NothingLearnedError) as caught:
        ss.learn(model, YES, prompts=PROMPTS, steps=60)
    report = caught.value.vector.report
    assert (report.best_step, report.steps) == (5, 25)


def test_a_vector_that_is_worse_than_none_is_kept_but_not_delivered(model, tmp_path, monkeypatch):
    output = tmp_path / "v.npz"
    options = {"prompts": PROMPTS, "rejected": NO, "output": output}
    opposite = ["n"] * 4, NEW, ["y"] * 4
    with pytest.raises(ss.NothingLearnedError, match=r"v\.npz\.partial.best\.npz") as caught:
        ss.learn(model, YES, **options, dev=opposite)
    vector = caught.value.vector
    assert vector.report.at(1).loss > vector.report.at(0).loss and not output.exists()
    kept = ss.Vectors.load(tmp_path / "v.npz.partial" / "best.npz")
    assert kept.report == vector.report and np.array_equal(kept.z, vector.z)

    monkeypatch.setattr(trainer.Trainer, "_step", None)  # The saved steps must be used.
    with pytest.raises(ss.NothingLearnedError):
        ss.learn(model, YES, **options, dev=opposite)


def test_an_interrupted_job_leaves_its_best_vector_and_resumes(model, tmp_path, monkeypatch):
    options = {"prompts": PROMPTS[:5], "imitate": "SHOUT", "steps": 10}
    whole = ss.learn(model, **options)
    step = trainer.Trainer._step
    taken = []

    def interrupted(self, state, minibatch):
        taken.append(int(state.step))
        if len(taken) == 8:
            raise KeyboardInterrupt
        return step(self, state, minibatch)

    monkeypatch.setattr(trainer.Trainer, "_step", interrupted)
    output = tmp_path / "v.npz"
    with pytest.raises(KeyboardInterrupt) as caught:
        ss.learn(model, **options, output=output)
    assert "best.npz" in caught.value.__notes__[0]
    best = ss.Vectors.load(tmp_path / "v.npz.partial" / "best.npz")
    assert best.is_learned and best.z.any() and best.report is None
    with pytest.raises(ss.InputError, match=r"cannot resume .* seed was 0"):
        ss.learn(model, **options, output=output, seed=1)
    with pytest.raises(ss.InputError, match="cannot resume"):
        ss.load(model).encode("a", output=output)

    monkeypatch.setattr(own_text, "prompted_answers", None)  # The saved answers must be used.
    resumed = ss.learn(model, **options, output=output)
    np.testing.assert_allclose(resumed.z, whole.z, atol=1e-3 * np.abs(whole.z).max())
    assert taken == [*range(8), 7, 8, 9]
    assert [path.name for path in tmp_path.iterdir()] == ["v.npz"]

    assert ss.learn(model, **options, output=output).report == resumed.report
    assert len(taken) == 11
    with pytest.raises(ss.InputError, match=r"another job \(imitate was"):
        ss.learn(model, **options | {"imitate": "whisper"}, output=output)
    whole.save(output)
    with pytest.raises(ss.InputError, match="already exists"):
        ss.learn(model, **options, output=output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": YES[:3], "prompts": PROMPTS[:3]}, "3 different examples are too few"),
        ({"prompts": "Same?"}, "1 different example is too few"),
        ({"rejected": [*NO[:-1], "y"]}, r"texts\[15\]: the rejected answer is the same"),
        ({"rejected": NO[:3]}, "16 texts cannot be paired with 3 rejected answers"),
        ({"prompts": PROMPTS[:2]}, "cannot be paired with 2 prompts"),
        ({"imitate": "Shout."}, "takes only prompts"),
        ({"texts": None, "imitate": " "}, "takes the text of a prompt"),
        ({"texts": None}, "needs answers"),
        ({"texts": [], "prompts": []}, "no examples"),
        ({"texts": [*YES[:-1], " "]}, r"texts\[15\]: an answer is empty"),
        ({"prompts": None, "chat": True}, "a chat needs prompts"),
        ({"system": "s"}, "chat"),
        ({"dev": ["y"]}, "same parts"),
        ({"dev": {"answers": ["y"]}}, "dev has the keys"),
        ({"keep": []}, "no text to keep"),
        ({"keep": "keep.txt"}, "keep takes a list"),
        ({"keep": ["a", None]}, r"keep\[1\] is missing"),
        ({"texts": None, "imitate": "a\udcff"}, "not valid Unicode"),
        ({"steps": 0}, "steps"),
        ({"output": "v.txt"}, "no .txt file"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_looked_for(options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.learn("./no-such-model", **{"texts": YES, "prompts": PROMPTS} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "wiki-small"}, "transformer"),
        ({"dev": (YES, PROMPTS)}, "every example is also a held-out one"),
        ({"site": "prefix:2"}, "a site of blocks"),
        ({"site": "block:1-2"}, "from block 2 up.* within block:2-2"),
        ({"site": 0}, "has block 0"),
        ({"site": "block:9"}, "blocks go from"),
        ({"texts": [*YES[:-1], "y" * 30], "max_tokens": 20}, r"texts\[15\] has 33 .*--max-tokens"),
        ({"texts": [*YES[:-1], "y" * 9000]}, "shorten it$"),
    ],
)
def test_what_does_not_suit_the_model_is_refused_and_leaves_nothing(
    model, options, message, tmp_path
):
    given = {"model": model, "texts": YES, "prompts": PROMPTS, "output": tmp_path / "v.npz"}
    with pytest.raises(ss.InputError, match=message):
        ss.learn(**given | options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_quantised_gguf_model_is_learned_on(tmp_path):
    tiny_gguf(tmp_path / "model.gguf", quantization="Q8_0")
    report = ss.learn(tmp_path / "model.gguf", YES, prompts=PROMPTS, chat=True).report
    assert report.at(1).loss < report.at(0).loss


@pytest.mark.slow
@pytest.mark.parametrize("plan", ["devices=4", "shard_weights=true"])
def test_several_devices_find_the_same_vector(folder, vector, plan, tmp_path):
    (tmp_path / "a.csv").write_text("prompt,answer\n" + "".join(f"{p},y\n" for p in PROMPTS))
    flags = "--prompt-column", "prompt", "--column", "answer", "--chat", "--system", "s"
    places = "--model", folder, "--output", tmp_path / "v.npz", "--plan", plan
    run_command("learn", tmp_path / "a.csv", *flags, *places, devices=4)
    found = ss.Vectors.load(tmp_path / "v.npz").z
    np.testing.assert_allclose(found, vector.z, atol=0.01 * np.abs(vector.z).max())
