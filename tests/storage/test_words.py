import pytest

from turnkeep.storage.words import query_terms


@pytest.mark.parametrize("length", [1, 63, 64, 65, 128, 129])
@pytest.mark.parametrize("between", [" ", "_", "\0", "\x1f", "\x7f"])
def test_ascii_text_has_the_same_terms_beside_other_text(length, between):
    text = between.join(["Go", ("Ab3cD" * 30)[:length], "".join(map(chr, range(128)))])

    assert query_terms(text) | {"я"} == query_terms(f"{text} я")


def test_a_long_word_counts_as_several():
    assert query_terms("a" * 64 + "B" * 64 + "c, d") == {"a" * 64, "b" * 64, "c", "d"}
