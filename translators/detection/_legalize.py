"""Rows for `translators/suppression.py`."""

from jaxexec.formats.table import desc

desc("nms", outputs="KeepBoxesIdxs", x="Boxes", threshold="iou_threshold")
desc("multiclass_nms", "multiclass_nms3", bboxes="BBoxes", fixed={"generation": 1})
desc("multiclass_nms2", "multiclass_nms3", bboxes="BBoxes", fixed={"generation": 2})
desc("multiclass_nms3 matrix_nms locality_aware_nms", bboxes="BBoxes")
