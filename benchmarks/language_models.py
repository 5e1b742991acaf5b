"""A Llama decoder and a BERT encoder as Paddle programs, for `decoder.py` and `precision.py`.

Both are written in the ops that PaddleNLP's layers export, and take weights under Hugging Face's names.
"""

import sys
from pathlib import Path

import numpy as np
from jaxexec.translators.nn.weight_only import weight_quantize

import jaxexec

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
from programs import Builder

PRECISIONS = ("float32", "bfloat16", "int8")


def trained_weights(repository):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(repository, "model.safetensors"))


def trained_tokenizer(repository):
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_pretrained(repository)
    tokenizer.padding = Padding()  # to the longest text of a batch
    return tokenizer.compile()


class Writer(Builder):
    """The ops that both networks use. Only inputs and weights declare a true shape."""

    def __init__(self, checkpoint):
        super().__init__()
        self.checkpoint = checkpoint

    def stored(self, array):
        var = self.var(array.shape, array.dtype, persistable=True)
        self.weights[var.name] = np.ascontiguousarray(array)
        return var

    def array(self, name):
        return np.asarray(self.checkpoint[name], "float32")

    def parameter(self, name):
        return self.stored(self.array(name))

    def unary(self, op_type, x, **attrs):
        return self.op(op_type, {"X": x}, **attrs)

    def add(self, x, y):
        return self.op("elementwise_add", {"X": x, "Y": y})

    def multiply(self, x, y):
        return self.op("elementwise_mul", {"X": x, "Y": y})

    def matmul(self, x, y, **attrs):
        return self.op("matmul_v2", {"X": x, "Y": y}, **attrs)

    def lookup(self, table, ids):
        return self.op("lookup_table_v2", {"Ids": ids, "W": table})

    def reshape(self, x, *shape):
        return self.unary("reshape2", x, shape=list(shape))

    def slice(self, x, axis, start, end=2**31 - 1):
        return self.op("slice", {"Input": x}, axes=[axis], starts=[start], ends=[end])

    def attention(self, query, key, value, mask, head):
        """The operands are [batch, tokens, heads, head], and the mask is added to the scores."""
        query, key, value = (self.unary("transpose2", x, axis=[0, 2, 1, 3]) for x in (query, key, value))
        scores = self.matmul(self.unary("scale", query, scale=head**-0.5), key, trans_y=True)
        mixed = self.matmul(self.unary("softmax", self.add(scores, mask), axis=-1), value)
        return self.reshape(self.unary("transpose2", mixed, axis=[0, 2, 1, 3]), 0, 0, -1)

    def save(self, folder, *fetches):
        jaxexec.Model(self.program(), self.weights, [var.name for var in fetches], jaxexec.Executor()).save(folder)


class Llama(Writer):
    """SmolLM2-135M. With `bits`, every product with a weight is a `weight_only_linear`.

    It takes `ids`, `positions`, `mask` and each layer's keys and values. It gives the last token's logits, and the
    longer keys and values.
    """

    LAYERS, WIDTH, HEADS, KV_HEADS, HEAD, MLP, VOCABULARY, POSITIONS = 30, 576, 9, 3, 64, 1536, 49152, 8192
    ROTARY_BASE, EPSILON, TABLE = 1e5, 1e-5, "model.embed_tokens.weight"

    def __init__(self, checkpoint, bits=None, group_size=-1):
        super().__init__(checkpoint)
        self.bits, self.group_size = bits, group_size

    @classmethod
    def shapes(cls):
        """Of each weight. A matrix is [outputs, inputs]."""
        width, narrow = cls.WIDTH, cls.KV_HEADS * cls.HEAD
        layer = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (width, width),
            "self_attn.k_proj": (narrow, width),
            "self_attn.v_proj": (narrow, width),
            "self_attn.o_proj": (width, width),
            "post_attention_layernorm": (width,),
            "mlp.gate_proj": (cls.MLP, width),
            "mlp.up_proj": (cls.MLP, width),
            "mlp.down_proj": (width, cls.MLP),
        }
        layers = {f"model.layers.{n}.{name}.weight": shape for n in range(cls.LAYERS) for name, shape in layer.items()}
        return {cls.TABLE: (cls.VOCABULARY, width), **layers, "model.norm.weight": (width,)}

    @classmethod
    def seeded_weights(cls):
        random = np.random.default_rng(0)
        return {
            name: 0.04 * random.standard_normal(shape, "float32") + (len(shape) == 1)
            for name, shape in cls.shapes().items()
        }

    @classmethod
    def empty_cache(cls):
        return [np.zeros((1, 0, cls.KV_HEADS, cls.HEAD), "float32")] * (2 * cls.LAYERS)

    @staticmethod
    def feed(tokens, cache):
        """The inputs, in order, for tokens that follow those in the cache."""
        total = cache[0].shape[1] + len(tokens)
        positions = np.arange(total - len(tokens), total)
        mask = np.where(np.arange(total) > positions[:, None], np.finfo("float32").min, np.float32(0))
        return np.array([tokens], "int64"), positions[None], mask[None, None], *cache

    def dense(self, x, name):
        matrix = self.array(name).T
        if not self.bits:
            return self.matmul(x, self.stored(matrix))
        packed = weight_quantize(matrix, algo=f"weight_only_int{self.bits}", group_size=self.group_size)
        weight, scale = (self.stored(np.asarray(part)) for part in packed)
        operands, attrs = {"x": x, "weight": weight, "weight_scale": scale}, {"arch": 80, "group_size": self.group_size}
        return self.op("weight_only_linear", operands, out="out", weight_dtype=f"int{self.bits}", **attrs)

    def norm(self, x, name):
        mean = self.unary("reduce_mean", self.unary("pow", x, factor=2.0), dim=[-1], keep_dim=True)
        factor = self.unary("rsqrt", self.unary("scale", mean, scale=1.0, bias=self.EPSILON))
        return self.multiply(self.multiply(factor, x), self.parameter(name))

    def rotate(self, x, cos, sin):
        first, second = self.slice(x, 3, 0, self.HEAD // 2), self.slice(x, 3, self.HEAD // 2)
        turned = self.unary("concat", [self.unary("scale", second, scale=-1.0), first], axis=-1)
        return self.add(self.multiply(x, cos), self.multiply(turned, sin))

    def for_each_head(self, x):
        repeats = [1, 1, 1, self.HEADS // self.KV_HEADS, 1]
        tiled = self.unary("tile", self.unary("unsqueeze2", x, axes=[3]), repeat_times=repeats)
        return self.reshape(tiled, 0, 0, self.HEADS, self.HEAD)

    def layer(self, x, number, cos, sin, mask):
        name = f"model.layers.{number}.{{}}.weight".format
        normed = self.norm(x, name("input_layernorm"))
        query, key, value = (
            self.reshape(self.dense(normed, name(f"self_attn.{part}_proj")), 0, 0, heads, self.HEAD)
            for part, heads in zip("qkv", (self.HEADS, self.KV_HEADS, self.KV_HEADS))
        )
        cache = [
            self.unary("concat", [self.input(f"{part}_{number}", (1, -1, self.KV_HEADS, self.HEAD)), new], axis=1)
            for part, new in (("keys", self.rotate(key, cos, sin)), ("values", value))
        ]
        mixed = self.attention(self.rotate(query, cos, sin), *map(self.for_each_head, cache), mask, self.HEAD)
        x = self.add(x, self.dense(mixed, name("self_attn.o_proj")))
        normed = self.norm(x, name("post_attention_layernorm"))
        gate = self.unary("silu", self.dense(normed, name("mlp.gate_proj")))
        gated = self.multiply(gate, self.dense(normed, name("mlp.up_proj")))
        return self.add(x, self.dense(gated, name("mlp.down_proj"))), cache

    def write(self, folder):
        ids, positions = (self.input(name, (1, -1), "int64") for name in ("ids", "positions"))
        mask, table = self.input("mask", (1, 1, -1, -1)), self.parameter(self.TABLE)
        rates = self.ROTARY_BASE ** -(np.arange(0, self.HEAD, 2) / self.HEAD)
        angles = np.outer(np.arange(self.POSITIONS), np.tile(rates, 2))
        cos, sin = (
            self.unary("unsqueeze2", self.lookup(self.stored(wave(angles).astype("float32")), positions), axes=[2])
            for wave in (np.cos, np.sin)
        )
        x, caches = self.lookup(table, ids), []
        for number in range(self.LAYERS):
            x, cache = self.layer(x, number, cos, sin, mask)
            caches += cache
        last = self.norm(self.slice(x, 1, -1), "model.norm.weight")
        logits = self.dense(last, self.TABLE) if self.bits else self.matmul(last, table, trans_y=True)
        self.save(folder, logits, *caches)


class Bert(Writer):
    """MiniLM-L6. It takes `ids`, `types`, `positions` and `mask`, and gives the mean of the unmasked tokens' states."""

    LAYERS, HEADS, HEAD, EPSILON = 6, 12, 32, 1e-12

    @staticmethod
    def feed(tokenizer, sentences):
        """The inputs, in order, padded to the longest sentence."""
        encodings = tokenizer.encode_batch(sentences)
        ids, mask = np.array([one.ids for one in encodings]), [one.attention_mask for one in encodings]
        return ids, np.zeros_like(ids), np.indices(ids.shape)[1], np.array(mask, "float32")

    def dense(self, x, name):
        return self.add(self.matmul(x, self.stored(self.array(f"{name}.weight").T)), self.parameter(f"{name}.bias"))

    def norm(self, x, name):
        scale, bias = (self.parameter(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        operands = {"X": x, "Scale": scale, "Bias": bias}
        return self.op("layer_norm", operands, out="Y", begin_norm_axis=2, epsilon=self.EPSILON)

    def layer(self, x, name, mask):
        operands = (
            self.reshape(self.dense(x, f"{name}.attention.self.{part}"), 0, 0, self.HEADS, self.HEAD)
            for part in ("query", "key", "value")
        )
        mixed = self.dense(self.attention(*operands, mask, self.HEAD), f"{name}.attention.output.dense")
        x = self.norm(self.add(x, mixed), f"{name}.attention.output")
        wide = self.unary("gelu", self.dense(x, f"{name}.intermediate.dense"), approximate=False)
        return self.norm(self.add(x, self.dense(wide, f"{name}.output.dense")), f"{name}.output")

    def write(self, folder):
        words, types, positions = (
            self.lookup(self.parameter(f"embeddings.{table}_embeddings.weight"), self.input(name, (-1, -1), "int64"))
            for name, table in (("ids", "word"), ("types", "token_type"), ("positions", "position"))
        )
        x, mask = self.norm(self.add(self.add(words, positions), types), "embeddings"), self.input("mask", (-1, -1))
        penalty = self.unary("scale", self.unary("unsqueeze2", mask, axes=[1, 2]), scale=1e4, bias=-1e4)
        for number in range(self.LAYERS):
            x = self.layer(x, f"encoder.layer.{number}", penalty)
        kept = self.unary("unsqueeze2", mask, axes=[2])
        total, count = (self.unary("reduce_sum", terms, dim=[1]) for terms in (self.multiply(x, kept), kept))
        self.save(folder, self.op("elementwise_div", {"X": total, "Y": count}))
