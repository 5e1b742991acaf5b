"""Rows for `translators/patches.py`."""

from jaxexec.formats.table import desc, pir

desc("shuffle_channel", "channel_shuffle", groups="group")
pir("shuffle_channel", "channel_shuffle", groups="group")
# Paddle's gradient of this older op shuffles again, which undoes the shuffle only if `group` squared is the channels.
desc("shuffle_channel_grad", "channel_shuffle", outputs="X@GRAD", x="Out@GRAD", groups="group")
pir("shuffle_channel_grad", "channel_shuffle", groups="group")
desc("fold unfold", outputs="Y")
desc("correlation", outputs="Output")
