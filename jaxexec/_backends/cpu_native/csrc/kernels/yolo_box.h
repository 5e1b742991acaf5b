// Decoding YOLO's head, a channels-last image that has for each anchor x, y, width, height, objectness and the classes.
// Before those it may have a predicted overlap for each anchor.
//
// The results are the boxes, [sample, anchor, row, column, 4], and likewise the classes' scores. The other inputs are
// each sample's height and width, and each anchor's width and height. The numbers are the least confidence, the pixels
// in a cell, by how much a centre's range is stretched, and the overlap's share in the confidence.
#pragma once

#include "blocks.h"
#include "functions.h"
#include "indices.h"

namespace jaxexec::JAXEXEC_ISA {

inline void decode_cell(const Instruction& op, Index n, Index anchor, Index row, Index column) {
  const View &boxes = op.out(), &scores = op.out(1), &in = op.in();
  const Index classes = scores.dims[4], overlaps = in.dims[3] - boxes.dims[1] * (5 + classes);
  const float *const pixel = in.at(n, row, column), *const own = pixel + overlaps + anchor * (5 + classes);
  float* const box = boxes.at(n, anchor, row) + column * boxes.strides[3];
  float* const score = scores.at(n, anchor, row) + column * scores.strides[3];
  const Vec openings = sigmoid(Vec{own[0], own[1], own[4], overlaps ? pixel[anchor] : 0});
  const float stretch = op.numbers[2], share = op.numbers[3];
  const float confidence = overlaps ? std::pow(openings[2], 1 - share) * std::pow(openings[3], share) : openings[2];
  if (confidence < op.numbers[0]) {
    fill_floats(box, 0, 4);
    return fill_floats(score, 0, classes);
  }
  const Vec growth = exp(Vec{own[2], own[3]});
  for (int side = 0; side < 2; ++side) {
    const float image = index_at(op.in(1), n, 1 - side), cells = in.dims[2 - side];
    const float center = ((side ? row : column) + openings[side] * stretch - (stretch - 1) / 2) * image / cells;
    const float size = growth[side] * *op.in(2).at(2 * anchor + side) * image / (cells * op.numbers[1]);
    box[side] = op.mode ? std::fmax(center - size / 2, 0.0f) : center - size / 2;
    box[side + 2] = op.mode ? std::fmin(center + size / 2, image - 1) : center + size / 2;
  }
  for_vectors(classes, [&](Index c, int lanes)
                           JAXEXEC_LAMBDA { store(score + c, confidence * sigmoid(load(own + 5 + c, lanes)), lanes); });
}

inline void yolo_box(const Instruction& op, const Parallel& parallel) {
  parallel.for_rows(op.in(), op.in().count(), [&](Index n, Index row, Worker&) {
    for (Index column = 0; column < op.in().dims[2]; ++column) {
      for (Index anchor = 0; anchor < op.out().dims[1]; ++anchor) decode_cell(op, n, anchor, row, column);
    }
  });
}

inline void check_yolo_box(const Instruction& op) {
  const View &boxes = op.out(), &scores = op.out(1), &in = op.in();
  const Index anchors = boxes.dims[1];
  require(in.rank == 4 && in.is_contiguous(3), "its input is not a channels-last image");
  require(boxes.has_shape({in.dims[0], anchors, in.dims[1], in.dims[2], 4}) && scores.agrees_with(boxes, 4) &&
              boxes.is_contiguous(4) && scores.is_contiguous(4),
          "its results have the wrong shapes");
  const Index overlaps = in.dims[3] - anchors * (5 + scores.dims[4]);
  require((overlaps == 0 || overlaps == anchors) && op.in(2).has_shape({2 * anchors}),
          "its channels do not fit its anchors");
  require(holds_indices(op.in(1)) && op.in(1).has_shape({in.dims[0], 2}), "it lacks the sizes of its images");
}

JAXEXEC_KERNEL(yolo_box, .modes = "unclipped clipped", .results = {Type::float32, Type::float32},
               .inputs = {Type::float32, Type::any, Type::float32}, .locality = Locality::samples,
               .check = check_yolo_box, .run = yolo_box, .cost = 16);

}  // namespace jaxexec::JAXEXEC_ISA
