"""BERT's tokenizer as an op, from strings to ids."""

import functools
import unicodedata
from collections.abc import Mapping

import numpy as np

from jaxexec._core.values import Strings, Vocab
from jaxexec.rules import Array, OpError, rule

_SPECIAL = ("[UNK]", "[PAD]", "[CLS]", "[SEP]")
_MAX_WORD_CHARS = 100  # characters
_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)


@functools.lru_cache(maxsize=1 << 16)
def _spaced(char: str, lower: bool) -> str:
    """What stands for a character, so that spaces alone separate the words. Paddle keeps accents."""
    category = unicodedata.category(char)
    if char in "\t\n\r" or category == "Zs":
        return " "
    if category in ("Cc", "Cf") or char == "\N{REPLACEMENT CHARACTER}":
        return ""
    alone = category[0] == "P" or (char.isascii() and not char.isalnum())
    if alone or any(first <= ord(char) <= last for first, last in _IDEOGRAPHS):
        return f" {char} "
    return char.lower()[0] if lower else char  # one character for one


def _pieces(word: str, ids: Mapping[str, int]) -> list[int]:
    """The longest pieces of the vocabulary, from the left."""
    found, start = [], 0
    while start < len(word) <= _MAX_WORD_CHARS:
        mark = "##" if start else ""
        end = next((end for end in range(len(word), start, -1) if mark + word[start:end] in ids), None)
        if end is None:
            break
        found.append(ids[mark + word[start:end]])
        start = end
    return found if start == len(word) else [ids["[UNK]"]]


def _tokens(text: str, ids: Mapping[str, int], lower: bool) -> list[int]:
    words = "".join(_spaced(char, lower) for char in text).split(" ")
    return [piece for word in words for piece in _pieces(word, ids)]


def _truncate(first: list[int], second: list[int], limit: int) -> None:
    excess = len(first) + len(second) + (3 if second else 2) - limit
    if excess > len(first) + len(second):
        raise OpError(f"its max_seq_len, {limit}, leaves no room for [CLS] and [SEP]")
    for _ in range(excess):
        (first if len(first) > len(second) else second).pop()


@rule("faster_tokenizer", outputs=("input_ids", "segment_ids"), host="it reads strings")
def faster_tokenizer(
    vocab: Vocab,
    text: Strings,
    text_pair: Strings | None = None,
    *,
    do_lower_case: bool = False,
    is_split_into_words: bool = False,
    max_seq_len: int = 0,
    pad_to_max_seq_len: bool = False,
) -> tuple[Array, Array]:
    ids = vocab.ids
    if missing := [token for token in _SPECIAL if token not in ids]:
        raise OpError(f"its vocabulary lacks {', '.join(missing)}")
    if text_pair is not None and len(text_pair.texts) != len(text.texts):
        raise OpError(f"it has {len(text.texts)} texts, but {len(text_pair.texts)} to pair them with")
    unknown, pad, begin, end = (ids[token] for token in _SPECIAL)

    def encode(one: str, other: str) -> tuple[list[int], list[int], int]:
        """The two segments, and the width that they ask for."""
        if is_split_into_words:  # each character is a word, and Paddle leaves out the pair
            first, second = [ids.get(char, unknown) for char in one], []
        else:
            first, second = _tokens(one, ids, do_lower_case), _tokens(other, ids, do_lower_case)
            if not first or (other and not second):  # Paddle's answer to a text without tokens
                return [begin, end], [] if text_pair is None else [begin], 0
        if max_seq_len > 0:
            _truncate(first, second, max_seq_len)
        return [begin, *first, end], [*second, end] if second else [], max_seq_len if pad_to_max_seq_len else 0

    rows = [encode(*pair) for pair in zip(text.texts, text_pair.texts if text_pair else [""] * len(text.texts))]
    width = max((max(len(first) + len(second), least) for first, second, least in rows), default=0)
    tokens, segments = np.full((2, len(rows), width), pad, np.int64)  # the segments too are padded with [PAD]
    for number, (first, second, _) in enumerate(rows):
        tokens[number, : len(first) + len(second)] = first + second
        segments[number, : len(first) + len(second)] = [0] * len(first) + [1] * len(second)
    return tokens, segments
