"""Finding the variable of each entry of a checkpoint.

Paddle numbers variables in the order in which layers are made, so another process may have numbered them differently.
The layers' names, such as `fc.weight`, do not change.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import takewhile

from jaxexec._formats.checkpoints import Checkpoint
from jaxexec._formats.source import Declaration
from jaxexec.errors import FeedError


def match_layers(
    checkpoint: Checkpoint, layer_names: Mapping[str, str], stored: Mapping[str, Declaration]
) -> dict[str, str]:
    """The variables by key. They go by `layer_names`, which are the model's, and else by the checkpoint's numbers."""
    numbered = {key: name for key, name in checkpoint.variable_names.items() if key in checkpoint and key != name}
    variables = {key: name for name, key in layer_names.items()}
    matched = {key: variables[key] for key in checkpoint if key in variables} or _unwrapped(numbered, variables)
    tied = {numbered[key]: name for key, name in matched.items() if key in numbered}  # one weight under several keys
    matched = {key: tied[name] for key, name in numbered.items() if name in tied} | matched
    rest = {key: name for key, name in numbered.items() if key not in matched and name in stored}
    taken = set(matched.values())
    shapes = Counter(found.type.shape for name, found in stored.items() if name not in taken)
    for key, name in rest.items():
        if name in layer_names and (name in taken or shapes[stored[name].type.shape] > 1):
            raise FeedError(
                f"the model has no {key!r}. By the order in which layers were made it would be {layer_names[name]!r}, "
                "which may be another layer of that shape. Rename the entries to the model's names or, if the order is "
                "right, pass {str(name): value for name, value in checkpoint.by_variable().items()}."
            )
    return checkpoint.variable_names | matched


def _unwrapped(keys: Collection[str], variables: Mapping[str, str]) -> dict[str, str]:
    """The match if the two sides differ only in a layer around the whole network, as an export script adds."""
    ours, theirs = _without_prefix(variables), _without_prefix(keys)
    is_same = theirs.keys() <= ours.keys() or ours.keys() <= theirs.keys()
    return {key: variables[ours[short]] for short, key in theirs.items() if short in ours} if is_same else {}


def _without_prefix(keys: Collection[str]) -> dict[str, str]:
    layers = zip(*(key.split(".")[:-1] for key in keys))
    depth = len(list(takewhile(lambda names: len(set(names)) == 1, layers)))
    return {key.split(".", depth)[-1]: key for key in keys}
