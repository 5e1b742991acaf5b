from table import Row, floats, ints

from rows._families import array, each

EVERYTHING = {"return_inverse": True, "return_counts": True}
COLUMNS = array([[2, 2, 1, 2], [0, 0, 5, -1]], "int64")


def unique_with_counts(p, x):
    block = p.static.default_main_program().current_block()
    outputs = {slot: block.create_var(name=slot, dtype="int64") for slot in ("Out", "Index", "Count")}
    block.append_op(type="unique_with_counts", inputs={"X": x}, outputs=outputs, attrs={"dtype": 3})
    return list(outputs.values())


ROWS = {
    "nonzero": Row(each("nonzero"), ints(3, 4, high=2)),
    "nonzero_of_zeros": Row(each("nonzero"), ints(3, 4, high=1)),
    "unique": Row(each("unique", return_index=True, **EVERYTHING), COLUMNS),
    "unique_columns": Row(each("unique unique_consecutive", axis=1, dtype="int32", **EVERYTHING), COLUMNS),
    "unique_in_order_of_appearance": Row(unique_with_counts, COLUMNS.ravel(), formats="desc"),
    "unique_consecutive": Row(each("unique_consecutive", **EVERYTHING), COLUMNS),
    "bincount": Row(lambda p, x, w: [p.bincount(x, minlength=7), p.bincount(x, w)], ints(6), floats(6)),
    "histogram": Row(lambda p, x: [p.histogram(x, 3, -1, 1), p.histogram(x, 4), p.histogram(x * 0, 4)], floats(20)),
    "histogram_of_integers": Row(each("histogram", bins=3), ints(12, high=9)),
    "weighted_histogram": Row(
        lambda p, x, w: [p.histogram(x, 3, weight=w, density=density) for density in (False, True)],
        floats(9),
        floats(9, low=0),
        formats="pir",
    ),
}
