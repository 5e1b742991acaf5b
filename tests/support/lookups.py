"""A training step that fails for an index out of range."""

import numpy as np
from programs import Builder

import jaxexec


class Lookups:
    """Each step adds a row of a table to a total."""

    def __init__(self):
        b = Builder()
        self.total, table = b.weight(1, 2, low=0, high=0), b.weight(3, 2, low=1, high=1)
        self.row = b.op("lookup_table_v2", {"Ids": b.input("ids", (1,), "int64"), "W": table}, (1, 2))
        b.op("elementwise_add", {"X": self.total, "Y": self.row}, out={"Out": self.total})
        self.program, self.scope, self.executor = b.program(), b.scope(), jaxexec.Executor()

    def step(self, index, fetch=(), **options):
        return self.executor.run(self.program, {"ids": np.array([index])}, list(fetch), scope=self.scope, **options)

    def count(self):
        return np.array(self.scope.find_var(self.total.name).get_tensor())[0, 0]
