"""The area under the ROC curve, which a recommender measures in each step."""

import numpy as np

from .integers import number, whole
from .table import Lazy, lowers, require


@lowers("auc", any_type="label stat_pos stat_neg")
def auc(
    x: Lazy,
    label: Lazy,
    stat_pos: Lazy,
    stat_neg: Lazy,
    ins_tag_weight: Lazy | None,
    num_thresholds: int,
    slide_steps: int,
) -> tuple[Lazy, ...]:
    require(x.ndim == 2, "its predictions are not a matrix")
    columns = x.narrowed(1, x.shape[1] - 1, 1), whole(label).astype(np.int64).reshape(x.shape[0], 1)
    olds = [state.reshape(state.count).with_contiguous_rows() for state in (stat_pos, stat_neg)]
    weight = (ins_tag_weight or number(1, np.float32)).reshape(-1)[:1,]
    shapes, numbers = [(1,), *(old.shape for old in olds)], (num_thresholds, slide_steps)
    area, *news = Lazy.all_computed_by("auc", shapes, *columns, *olds, weight, numbers=numbers)
    return area.reshape(), *(new if slide_steps else new.reshape(1, new.count) for new in news)
