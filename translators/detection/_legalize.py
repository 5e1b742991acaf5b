"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from jaxexec._formats.table import desc, pir

desc("prior_box density_prior_box", outputs="Boxes Variances")

desc("generate_proposals", im_shape="ImInfo", fixed={"generation": 1})
desc("generate_proposals_v2", "generate_proposals")
desc("distribute_fpn_proposals", outputs="MultiFpnRois MultiLevelRoIsNum RestoreIndex")
desc("collect_fpn_proposals", multi_level_rois_num="MultiLevelRoIsNum", post_nms_topn="post_nms_topN")

desc("roi_align roi_pool psroi_pool", boxes="ROIs", boxes_num="RoisNum")

desc("nms", outputs="KeepBoxesIdxs", x="Boxes", threshold="iou_threshold")
desc("multiclass_nms", "multiclass_nms3", bboxes="BBoxes", fixed={"generation": 1})
desc("multiclass_nms2", "multiclass_nms3", bboxes="BBoxes", fixed={"generation": 2})
desc("multiclass_nms3 matrix_nms locality_aware_nms", bboxes="BBoxes")

desc("yolov3_loss", "yolo_loss")
pir("yolo_loss_grad", ignore="ignore_thresh scale_x_y")  # they only shape the masks, which it is given
