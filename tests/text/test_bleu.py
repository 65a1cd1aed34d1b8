import pytest

from sentspace_jax import InputError
from sentspace_jax.text.bleu import bleu_for


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("The ferry left at dawn.", "13a"),
        ("The sign on the old gate said 出口 in red.", "13a"),
        ("오늘 아침 배가 일찍 떠났다.", "13a"),
        ("渡船天一亮就开走了。", "zh"),
        ("我们用 JAX 和 Python 写程序。", "zh"),
        ("船は夜明けに出ました。", "char"),
        ("ﾌﾈｶﾞﾃﾞﾏｼﾀ", "char"),
        ("เรือออกตอนเช้า", "char"),
    ],
)
def test_a_perfect_translation_scores_100_in_any_script(reference, tokenizer):
    metric = bleu_for([reference])
    assert metric.corpus_score([reference], [[reference]]).score == pytest.approx(100)
    assert f"tok:{tokenizer}|" in str(metric.get_signature())


def test_another_tokenizer_can_be_chosen():
    text = ["渡船天一亮就开走了。"]
    assert bleu_for(text, "13a").corpus_score(text, [text]).score == 0
    with pytest.raises(InputError, match="tokenize must be one of 13a"):
        bleu_for(text, "words")
