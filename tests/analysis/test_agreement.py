import dataclasses
import gzip

import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.agreement import MinimalPair, accuracy_by_set, judge_pairs, read_pairs
from tests.helpers import digit_model

GOOD, BAD = "Well, owls fly.", "Well, owls flies."


@pytest.mark.parametrize(
    "content",
    [
        f'{{"sentence_good": "{GOOD}", "sentence_bad": "{BAD}"}}\n',
        f"{GOOD}\t{BAD}",
        f'\ufeff"{GOOD}", "{BAD}"\r\n\r\n',
        f"{GOOD};{BAD}\n",
        f"0;1\n{GOOD};{BAD}\n;\n",
        f'[{{"good": "{GOOD}", "bad": "{BAD}"}}]',
        f'id,Sentence_Bad,Sentence_Good\n1,"{BAD}","{GOOD}"\n',
    ],
)
def test_each_layout_gives_the_same_pair(tmp_path, content):
    path = tmp_path / "owls.v1.txt.gz"
    path.write_bytes(gzip.compress(content.encode()))
    assert [pair[:3] for pair in read_pairs(path)] == [(GOOD, BAD, "owls.v1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Owls fly.\tOwls flies.\n\nHens fly.\n", "line 3: a pair needs"),
        ("right\tleft\ngo\tgoes", "may have a header.*--no-header"),
        ("a, b,c, d\n", "line 1: expected 2 columns and found 4"),
        ("a\t \n", "line 1: a pair needs"),
        ('{"sentence_good": "a", "sentence_bad": 3}', "line 1: a pair needs"),
        ('{"good": "a", "bad": "b"}\n{"good":', "line 2: not valid JSON"),
        ("good\tbad\n", "is empty"),
        ("starred\toriginal\nOwls flies.\tOwls fly.", "--good-column and --bad-column"),
        ("sen,wrong_sen\nowls fly,owls flies", "--good-column and --bad-column"),
        ("Sentence A,Sentence B\nOwls fly.,Owls flies.", "--good-column and --bad-column"),
        ("sentence\tfoil\nOwls fly.\tOwls flies.", "--good-column and --bad-column"),
        ('{"yes": "Owls fly.", "no": "Owls flies."}', "'yes', 'no'.*give --good-column and --bad"),
        ("True\tOwls fly.\nFalse\tOwls flies.", "a label and one sentence"),
        ("owls fly,1\nowls flies,0", "a label and one sentence"),
        ("True\towls fly\nFalse\towls flies", "a label and one sentence"),
        ("ungültig\tEulen fliegt.\ngültig\tEulen fliegen.", "a label and one sentence"),
        ("是\tOwls fly.\n否\tOwls flies.", "a label and one sentence"),
        ("".join(f"ok\t{n} owls fly.\nnot ok\t{n} owls flies.\n" for n in (2, 3)), "a label"),
        ("ungrammatical sentence\tgrammatical sentence\nowls flies\towls fly", "may have a header"),
        ("<doc><seg>Owls fly.</seg></doc>", "has no columns"),
    ],
)
def test_a_malformed_pair_is_named(tmp_path, caplog, content, message):
    (tmp_path / "pairs").write_text(content)
    with pytest.raises(ss.InputError, match=message):
        read_pairs(tmp_path / "pairs")
    assert not caplog.messages


@pytest.mark.parametrize(
    ("content", "good", "bad"),
    [
        (f"starred\toriginal\n{BAD}\t{GOOD}", "original", "starred"),
        (f"7\t{BAD}\t{GOOD}", 3, 2),
        (f'{{"pair": ["{GOOD}", "{BAD}"]}}', "pair.0", "pair.1"),
    ],
)
def test_any_two_columns_can_be_named(tmp_path, content, good, bad):
    (tmp_path / "pairs").write_text(content)
    [pair] = read_pairs(tmp_path / "pairs", good_column=good, bad_column=bad)
    assert pair[:2] == (GOOD, BAD)


@pytest.mark.parametrize(
    "pair", [("go", "goes"), ("猫在睡觉。", "猫睡觉在。"), ("I ran.", "I did ran.")]
)
def test_short_sentences_are_no_labels(tmp_path, pair):
    (tmp_path / "pairs").write_text("\t".join(pair), "utf-8")
    assert read_pairs(tmp_path / "pairs")[0][:2] == pair


def test_accuracy_by_set_with_ties_wrong_and_no_end_token():
    # The plain model is uniform over 5 tokens, so it prefers the shorter text.
    space = ss.load(dataclasses.replace(digit_model(), preprocess=str.strip))
    pairs = [("1", "11", "a"), ("11", "1", "b"), ("2", "123", "a"), ("1", "1 ", "a")]
    judged = judge_pairs(space, [MinimalPair(*pair) for pair in pairs])
    assert judged[0].good_log_prob == pytest.approx(-1.6094, abs=1e-4)
    found = accuracy_by_set(judged)
    assert found["a"] == pytest.approx((3, 66.67, 20.77, 93.85), abs=0.01)
    assert found["b"][:2] == (1, 0)
    with pytest.raises(ss.InputError, match="12 tokens; the most is 11"):
        judge_pairs(space, [MinimalPair("1", "1" * 12)])
