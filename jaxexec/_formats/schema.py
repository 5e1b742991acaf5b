"""The protobuf messages of a ProgramDesc, in a descriptor pool of their own so that Paddle can share the process.

Enums are declared as integers, which they are on the wire. Fields that are not listed survive as unknown fields.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is `type name number`; a star marks a repeated one.
_MESSAGES = {
    "Version": "int64 version 1",
    "Complex": "double r 1, double i 2",
    "Scalar": "int32 type 1, bool b 2, int64 i 3, double r 4, Complex c 5",
    "Attr": (
        "string name 1, int32 type 2, int32 i 3, float f 4, bytes s 5, int32* ints 6, float* floats 7,"
        "bytes* strings 8, bool b 10, bool* bools 11, int32 block_idx 12, int64 l 13, int32* blocks_idx 14,"
        "int64* longs 15, double* float64s 16, string var_name 17, string* vars_name 18, double float64 19,"
        "Scalar scalar 20, Scalar* scalars 21"
    ),
    "Slot": "string parameter 1, string* arguments 2",
    "OpDesc": "Slot* inputs 1, Slot* outputs 2, string type 3, Attr* attrs 4, bool is_target 5",
    "TensorDesc": "int32 data_type 1, int64* dims 2",
    "LoDTensorDesc": "TensorDesc tensor 1, int32 lod_level 2",
    "ReaderDesc": "LoDTensorDesc* lod_tensor 1",
    "VarType": (
        "int32 type 1, TensorDesc selected_rows 2, LoDTensorDesc lod_tensor 3, LoDTensorDesc tensor_array 4,"
        "ReaderDesc reader 5"
    ),
    "VarDesc": (
        "string name 1, VarType type 2, bool persistable 3, bool need_check_feed 4, bool is_parameter 5,"
        "bool stop_gradient 6"
    ),
    "BlockDesc": "int32 idx 1, int32 parent_idx 2, VarDesc* vars 3, OpDesc* ops 4, int32 forward_block_idx 5",
    "ProgramDesc": "BlockDesc* blocks 1, Version version 4",
}


def _build() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="jaxexec/program.proto", package="jaxexec", syntax="proto2")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for kind, name, number in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            added = message.field.add(name=name, number=int(number), label=label)
            kind = kind.rstrip("*")
            if kind in _MESSAGES:
                added.type, added.type_name = kinds.TYPE_MESSAGE, f".jaxexec.{kind}"
            else:
                added.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build()
ProgramDesc: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("jaxexec.ProgramDesc"))
TensorDesc: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("jaxexec.TensorDesc"))
