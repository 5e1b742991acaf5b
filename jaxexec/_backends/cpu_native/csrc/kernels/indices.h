// Views of lengths and positions, which a program may hold in either width.
#pragma once

#include "simd.h"

namespace jaxexec::JAXEXEC_ISA {

inline bool holds_indices(const View& view) { return view.type == Type::int32 || view.type == Type::int64; }

JAXEXEC_INLINE Index index_at(const View& view, Index a, Index b = 0, Index c = 0) {
  return view.type == Type::int32 ? *view.at<int32_t>(a, b, c) : *view.at<int64_t>(a, b, c);
}

JAXEXEC_INLINE void set_index(const View& view, Index a, Index b, Index c, Index value) {
  view.type == Type::int32 ? void(*view.at<int32_t>(a, b, c) = int32_t(value))
                           : void(*view.at<int64_t>(a, b, c) = value);
}

}  // namespace jaxexec::JAXEXEC_ISA
