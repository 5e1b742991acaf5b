"""Telling what a file is from its first bytes, above all when it is not what it should be."""

import re

HEAD = 4096  # bytes that are enough to tell

CHECKPOINT = (
    "it is a training checkpoint, which has weights but no program. "
    "Export an inference model with paddle.jit.save or the toolkit's export script."
)
_SAFETENSORS = rb"(?s).{4}\0{4}\{"  # the length of a JSON header, and its start
_MISTAKEN = {
    rb"\Z": "it is empty. Fetch it again.",
    rb"version https://(git-lfs|hawser)": "it is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": (
        "it is a web page (HTML or XML), as a failed download leaves. Fetch it again, from a link to the raw file."
    ),
    rb"\0{32,}\Z": "it starts with nothing but zeros, as an incomplete download does. Fetch it again.",
    rb"\x80[\2-\5][\x95}c(]": CHECKPOINT,
    rb"\x08[\1-\x20][\x12\x1a\x22\x28\x32\x3a\x42]": "it is an ONNX model. Load the Paddle model that it came from.",
    _SAFETENSORS: "it is a safetensors file, with weights but no program. Export an inference model.",
    rb"(?s)[\0-\2]\0(v?\d+\.\d|[0-9a-f]{7})": "it is a Paddle Lite model. Load the model that `opt` made it from.",
    rb"7z\xbc\xaf|Rar!|\x28\xb5\x2f\xfd": "it is an archive of a kind other than zip and tar. Unpack it first.",
}


def mistaken(head: bytes) -> str | None:
    """If the file is something that people take for a model, what it is and what to do."""
    return next((cause for pattern, cause in _MISTAKEN.items() if re.match(pattern, head)), None)


def is_json(head: bytes) -> bool:
    """A ProgramDesc may start with a newline and a brace too, but never goes on with a quote."""
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*("|\}|\Z)|\xff\xfe|\xfe\xff', head))


def is_pir(head: bytes) -> bool:
    return is_json(head) and bool(re.search(rb'"base_code"|"regions"', head.replace(b"\0", b"")))


def is_program(head: bytes) -> bool:
    """A ProgramDesc starts with a block whose index is 0."""
    return is_pir(head) or bool(re.match(rb"\n[\x80-\xff]*[\0-\x7f]\x08\0\x10", head))


def is_safetensors(head: bytes) -> bool:
    return bool(re.match(_SAFETENSORS, head))


def is_weights(head: bytes) -> bool:
    """A tensor without LoD starts with 16 zeros and the length of its header."""
    return bool(re.match(rb"\0{16}[^\0]\0{3}\x08", head))
