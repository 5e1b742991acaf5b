#include "stages.h"

#include <cmath>
#include <numeric>

namespace jaxexec {
namespace {

constexpr double kCostOfPass = 4;         // over one element of a result: to store it, or for one step
constexpr double kCostOfThread = 16384;   // to start and end a job on one more: cache lines that pass between cores
constexpr Index kMinStripsPerThread = 3;  // so that threads of different speeds end together

// Shares of one core's cache.
constexpr double kLinkShare = 1.0 / 8;   // a result up to this size stays there without strips
constexpr double kChainShare = 3.0 / 4;  // for line buffers and weights; the rest is for the chain's input and result

// A result this large is worth not storing even if the line buffers overflow the cache, as on a wide page they do.
constexpr Index kHugeBytes = 32 << 20;
constexpr double kHugeShare = 1.0 / 3;  // of it, that the line buffers of all the threads may then take

bool runs_by_rows(const Instruction& op) {
  return op.kernel->locality >= Locality::rows && op.results == 1 && op.out().dims[0] == 1;
}

bool keeps_to_rows(const View& view) { return view.rank > 1 && view.offset + view.extent(2) <= view.strides[1]; }

// How many rows of a line buffer an instruction may read through `view`, for `rows` rows of its own.
Index rows_read(const Instruction& op, const View& view, Index rows, Index pitch) {
  const Locality locality = &view == &op.in() ? op.kernel->locality : Locality::rows;
  if (locality == Locality::window) rows = op.y.under({0, rows}).size();
  if (locality == Locality::transposed) rows = op.y.most_over(rows);
  return ceil_div(rows * view.strides[1], pitch) + (view.strides[1] % pitch != 0);
}

class StageFinder {
 public:
  StageFinder(const Dataflow& flow, int threads) : flow_(flow), ops_(flow.ops), threads_(threads) {}

  // A chain ends where nothing is left to read of any result but the last.
  Stage longest_from(size_t begin) const {
    Stage best{begin, begin + 1, threads_for(ops_[begin]), 0, {}};
    size_t last_read = begin;
    Index largest = 0;
    for (size_t last = begin + 1; last < ops_.size(); ++last) {
      const int buffer = ops_[last - 1].out().buffer;
      if (!can_pass_in_rows(buffer, begin) || !(last <= last_read || is_worth_passing(last - 1))) break;
      last_read = std::max(last_read, flow_.users[buffer].back());
      largest = std::max(largest, flow_.bytes[buffer]);
      if (last < last_read) continue;
      std::optional<Stage> found = best_chain(begin, last + 1, largest);
      if (!found) break;
      best = std::move(*found);
    }
    return best;
  }

 private:
  // With that many, the time of its work and the time to share it out are least together.
  int threads_for(const Instruction& op) const {
    const double cost = cost_of(op) + kCostOfWeightByte * weights_of(op);
    return int(std::min<double>(std::max(std::sqrt(cost / kCostOfThread), 2.0), threads_));
  }

  // Whether instructions from `begin` on write all of its rows alike, and later ones then read it row by row.
  bool can_pass_in_rows(int buffer, size_t begin) const {
    const std::vector<size_t>& users = flow_.users[buffer];
    if (!flow_.program.is_temporary(buffer) || users.front() < begin) return false;
    const View& first = ops_[users.front()].out();
    bool is_read = false;
    for (const size_t user : users) {
      const Instruction& op = ops_[user];
      if (!runs_by_rows(op) || op.is_common != ops_[begin].is_common) return false;
      for (const View& view : op.views) {
        if (view.buffer != buffer) continue;
        if (!keeps_to_rows(view) || view.dims[1] * view.strides[1] > first.dims[1] * first.strides[1]) return false;
        is_read |= &view != &op.out();
      }
      const View& out = op.out();
      if (out.buffer == buffer && (is_read || out.dims[1] != first.dims[1] || out.strides[1] != first.strides[1]))
        return false;
    }
    return is_read;
  }

  // A branch or a concatenation takes more line buffers than fit in the cache, and so only spares memory.
  bool is_worth_passing(size_t writer) const {
    const int buffer = ops_[writer].out().buffer;
    const bool is_link = flow_.users[buffer] == std::vector<size_t>{writer, writer + 1};
    return is_link ? flow_.bytes[buffer] > threads_ * cache_bytes() * kLinkShare : flow_.bytes[buffer] >= kHugeBytes;
  }

  // The highest strips that fit in the cache. If none does, a chain that spares a huge result still has strips: so high
  // that their rows outweigh the weights, which each of them reads again.
  std::optional<Stage> best_chain(size_t begin, size_t end, Index largest) const {
    const Instruction& last = ops_[end - 1];
    const std::vector<size_t>& users = flow_.users[last.out().buffer];
    if (*std::lower_bound(users.begin(), users.end(), begin) != end - 1) return std::nullopt;
    double weights = 0;
    for (size_t number = begin; number < end; ++number) weights += weights_of(ops_[number]);
    const double cached = cache_bytes() * kChainShare,
                 spared = largest >= kHugeBytes ? largest * kHugeShare / threads_ : 0;
    const Index height = last.out().dims[1], highest = height / (threads_ == 1 ? 2 : kMinStripsPerThread * threads_);
    std::optional<Stage> found;
    for (Index strip = last.kernel->row_grain(last); strip <= highest; strip *= 2) {
      const double room = std::max(cached - weights, found ? std::min(spared, weights) : spared);
      std::optional<Stage> higher = chain(begin, end, strip, room);
      if (!higher) break;
      found = std::move(higher);
    }
    return found;
  }

  // The chain with strips of that many rows, unless its line buffers take over `room` bytes or it repeats too much.
  std::optional<Stage> chain(size_t begin, size_t end, Index strip, double room) const {
    Stage stage{begin, end, threads_, strip, lines_of(begin, end)};
    std::vector<Index> needed(stage.lines.size()), least(stage.lines.size());  // with whole grains, and without
    const Index height = ops_[end - 1].out().dims[1];
    double cost = 0, repeated = 0;
    for (size_t number = end; number-- > begin;) {
      const Instruction& op = ops_[number];
      Index rows = strip, fewest = strip;
      if (const int own = stage.line_of(op.out()); own >= 0) {
        // A line buffer either moves on by whole grains, or starts afresh at an aligned row.
        Line& line = stage.lines[own];
        const Index afresh = round_up(needed[own] + line.alignment - 1, line.grain);
        rows = line.rows = std::min(std::max(needed[own] + line.grain - 1, afresh), line.height);
        fewest = std::min(least[own], line.height);
        repeated += cost_of(op) * std::max(double(fewest) / line.height - double(strip) / height, 0.0) * (threads_ - 1);
      }
      cost += cost_of(op);
      for (const View& view : op.views) {
        const int read = stage.line_of(view);
        if (read < 0 || &view == &op.out()) continue;
        needed[read] = std::max(needed[read], rows_read(op, view, rows, stage.lines[read].pitch));
        least[read] = std::max(least[read], rows_read(op, view, fewest, stage.lines[read].pitch));
      }
    }
    for (const Line& line : stage.lines) room -= line.bytes(line.rows);
    if (room < 0 || repeated > kMaxRepeatedWork * cost) return std::nullopt;
    return stage;
  }

  std::vector<Line> lines_of(size_t begin, size_t end) const {
    Stage stage{};
    for (size_t number = begin; number + 1 < end; ++number) {
      const Instruction& writer = ops_[number];
      const View& out = writer.out();
      if (stage.line_of(out) < 0) stage.lines.push_back({out.buffer, out.type, out.strides[1], out.dims[1]});
      Line& line = stage.lines[stage.line_of(out)];
      line.alignment = std::lcm(line.alignment, writer.kernel->row_alignment);
      line.grain = round_up(std::max(line.grain, writer.kernel->row_grain(writer)), line.alignment);
    }
    return stage.lines;
  }

  const Dataflow& flow_;
  const std::vector<Instruction>& ops_;
  const int threads_;
};

}  // namespace

double cost_of(const Instruction& op) {
  return op.kernel->cost * op.kernel->work(op) + kCostOfPass * op.out().count() * (1 + op.steps.size());
}

Index weights_of(const Instruction& op) {
  Index bytes = 0;
  for (int number = 0; number < op.inputs; ++number) {
    if (const View& view = op.in(number); view.rank == 1) bytes += view.bytes(view.count());
  }
  return bytes * op.kernel->weight_growth;
}

std::vector<Stage> stages_of(const Dataflow& flow, int threads) {
  const StageFinder finder(flow, threads);
  std::vector<Stage> stages;
  for (size_t begin = 0; begin < flow.ops.size(); begin = stages.back().end)
    stages.push_back(finder.longest_from(begin));
  return stages;
}

}  // namespace jaxexec
