"""`faster_tokenizer` on text that shows each of its quirks. The expected ids are those of Paddle 2.6."""

import pytest

import jaxexec
from jaxexec._core.registry import rules
from jaxexec._core.values import Strings, Vocab

COVERS = ["faster_tokenizer"]

WORDS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", "[PAD]", "a", "b", "cat", "##s", "##a", ",", "$", "猫", "é", "i"]
TEXTS = ["Cats, a$b catx", "猫狗É\N{NO-BREAK SPACE}c\N{ZERO WIDTH SPACE}at İ", "", "a" * 101]
PAIRS = ["a b a b", "", "a", " "]

# Paddle has 0x0404040404040404 for most of the 4s here: it pads a batch by writing the id of [PAD] into each byte.
CASES = [
    (
        None,
        {},
        [[1, 0, 10, 5, 11, 6, 0, 2], [1, 12, 0, 0, 7, 0, 2, 4], [1, 2, 4, 4, 4, 4, 4, 4], [1, 0, 2, 4, 4, 4, 4, 4]],
        [[0, 0, 0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 0, 4], [0, 0, 4, 4, 4, 4, 4, 4], [0, 0, 0, 4, 4, 4, 4, 4]],
    ),
    (
        PAIRS,
        {"do_lower_case": True, "max_seq_len": 8},
        [[1, 7, 8, 10, 2, 5, 6, 2], [1, 12, 0, 13, 7, 14, 2, 4], [1, 2, 1, 4, 4, 4, 4, 4], [1, 2, 1, 4, 4, 4, 4, 4]],
        [[0, 0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 0, 0, 4], [0, 0, 1, 4, 4, 4, 4, 4], [0, 0, 1, 4, 4, 4, 4, 4]],
    ),
    (
        PAIRS,
        {"is_split_into_words": True, "max_seq_len": 5},
        [[1, 0, 5, 0, 2], [1, 12, 0, 0, 2], [1, 2, 4, 4, 4], [1, 5, 5, 5, 2]],
        [[0, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 0, 4, 4, 4], [0, 0, 0, 0, 0]],
    ),
    (
        None,
        {"do_lower_case": True, "max_seq_len": 10, "pad_to_max_seq_len": True},
        [
            [1, 7, 8, 10, 5, 11, 6, 0, 2, 4],
            [1, 12, 0, 13, 7, 14, 2, 4, 4, 4],
            [1, 2, 4, 4, 4, 4, 4, 4, 4, 4],
            [1, 0, 2, 4, 4, 4, 4, 4, 4, 4],
        ],
        [
            [0, 0, 0, 0, 0, 0, 0, 0, 0, 4],
            [0, 0, 0, 0, 0, 0, 0, 4, 4, 4],
            [0, 0, 4, 4, 4, 4, 4, 4, 4, 4],
            [0, 0, 0, 4, 4, 4, 4, 4, 4, 4],
        ],
    ),
]


def tokenize(texts, pairs=None, words=WORDS, **attrs):
    vocab = Vocab({word: number for number, word in enumerate(words)})
    results = rules()["faster_tokenizer"].function(vocab, Strings(texts), pairs and Strings(pairs), **attrs)
    return [result.tolist() for result in results]


@pytest.mark.parametrize(("pairs", "attrs", "ids", "segments"), CASES)
def test_ids_are_paddles(pairs, attrs, ids, segments):
    assert tokenize(TEXTS, pairs, **attrs) == [ids, segments]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"words": WORDS[1:]}, r"lacks \[UNK\]"),
        ({"pairs": ["a"]}, "4 texts, but 1"),
        ({"max_seq_len": 1}, "no room"),
    ],
)
def test_refusal(arguments, message):
    with pytest.raises(jaxexec.Error, match=message):
        tokenize(TEXTS, **arguments)
