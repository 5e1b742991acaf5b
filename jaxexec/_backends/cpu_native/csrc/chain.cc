// Running a chain strip by strip.
#include <cstring>

#include "frame.h"

namespace jaxexec {
namespace {

// The rows of its first input that an instruction reads for some rows of its result. Its window is moved to suit both.
Range cut_rows(Instruction& op, Range rows) {
  const Locality locality = op.kernel->locality;
  if (locality == Locality::rows) return rows;
  const bool is_transposed = locality == Locality::transposed;
  const Range read = (is_transposed ? op.y.over(rows) : op.y.under(rows)).within({0, op.in().dims[1]});
  op.y.padding += is_transposed ? rows.begin - read.begin * op.y.stride : read.begin - rows.begin * op.y.stride;
  return read;
}

// The rows of a line buffer that hold those rows of a view of it.
Range rows_in(const Line& line, const View& view, Range rows) {
  if (view.strides[1] == line.pitch) return rows;
  return {rows.begin * view.strides[1] / line.pitch, ceil_div(rows.end * view.strides[1], line.pitch)};
}

// One thread's progress through a chain. For each strip it goes backwards to find the rows that each line buffer must
// hold, and then forwards to compute those that it lacks.
class ChainRunner {
 public:
  ChainRunner(const Frame& frame, const Stage& stage, Worker& worker) : frame_(frame), stage_(stage), worker_(worker) {
    buffers_.reserve(stage.lines.size()), ops_.reserve(stage.end - stage.begin);
    for (const Line& line : stage.lines) buffers_.push_back({line.rows});
    for (size_t number = stage.begin; number < stage.end; ++number) ops_.push_back(frame.bind(number));
    lay_out();
  }

  void run(Range strip) {
    if (strip.begin != next_row_) forget_rows();
    next_row_ = strip.end;
    while (!find_rows(strip)) lay_out();
    for (size_t line = 0; line < buffers_.size(); ++line) make_room(stage_.lines[line], buffers_[line]);
    for (size_t position = 0; position < ops_.size(); ++position) {
      const int own = ops_[position].out().line;
      if (const Range rows = own < 0 ? strip : buffers_[own].fresh; rows.size()) launch(position, rows);
    }
  }

 private:
  struct LineBuffer {
    Index capacity;  // in rows
    std::byte* data = nullptr;
    Range held{}, wanted{}, fresh{};  // the rows that it has, that this strip needs, and that it computes
  };

  void forget_rows() {
    for (LineBuffer& buffer : buffers_) buffer.held = {};
  }

  void lay_out() {
    const auto bytes_of = [&](size_t line) {
      return round_up(stage_.lines[line].bytes(buffers_[line].capacity), kLineBytes);
    };
    Index bytes = 0;
    for (size_t line = 0; line < buffers_.size(); ++line) bytes += bytes_of(line);
    std::byte* data = worker_.lines.get<std::byte>(bytes);
    for (size_t line = 0; line < buffers_.size(); data += bytes_of(line++)) buffers_[line].data = data;
    forget_rows();
  }

  // False if it has had to raise a capacity. The planner's are enough unless branches look different ways.
  bool find_rows(Range strip) {
    for (LineBuffer& buffer : buffers_) buffer.wanted = {kMaxElements, 0};
    bool fits = true;
    for (size_t position = ops_.size(); position-- > 0;) {
      const int own = ops_[position].out().line;
      if (own < 0) {
        want_inputs(ops_[position], strip, true);
        continue;
      }
      const Line& line = stage_.lines[own];
      LineBuffer& buffer = buffers_[own];
      fits &= find_fresh_rows(line, buffer);
      if (buffer.fresh.size()) {
        want_inputs(ops_[position], buffer.fresh, true);
      } else if (buffer.held.size() && buffer.held.end < line.height) {
        want_inputs(ops_[position], {buffer.held.end, buffer.held.end + 1}, false);
      }
    }
    return fits;
  }

  // Unless it reads them `now`, they need only be kept for a later strip.
  void want_inputs(Instruction& op, Range rows, bool now) {
    const Window whole = op.y;
    const Range read = cut_rows(op, rows);
    op.y = whole;
    for (const View& view : op.views) {
      const int line = view.line;
      const Range own = &view == &op.in() ? read : rows;
      if (line < 0 || &view == &op.out() || !own.size()) continue;
      const Range more = rows_in(stage_.lines[line], view, own);
      Range& wanted = buffers_[line].wanted;
      wanted = {std::min(wanted.begin, more.begin), now ? std::max(wanted.end, more.end) : wanted.end};
    }
  }

  static bool find_fresh_rows(const Line& line, LineBuffer& buffer) {
    Range &held = buffer.held, &wanted = buffer.wanted;
    buffer.fresh = {};
    if (wanted.size() <= 0) return true;
    if (wanted.begin < held.begin || wanted.begin >= held.end)
      held.begin = held.end = wanted.begin -= wanted.begin % line.alignment;
    if (wanted.end <= held.end) return true;
    buffer.fresh = {held.end, std::min(held.end + round_up(wanted.end - held.end, line.grain), line.height)};
    if (buffer.fresh.end - wanted.begin <= buffer.capacity) return true;
    buffer.capacity = buffer.fresh.end - wanted.begin + line.grain;
    return false;
  }

  static void make_room(const Line& line, LineBuffer& buffer) {
    Range& held = buffer.held;
    if (!buffer.fresh.size()) return;
    if (const Index first = buffer.wanted.begin; buffer.fresh.end - held.begin > buffer.capacity) {
      std::memmove(buffer.data, buffer.data + line.bytes(first - held.begin), line.bytes(held.end - first));
      held.begin = first;
    }
    held.end = buffer.fresh.end;
  }

  void launch(size_t position, Range rows) {
    Instruction& op = cut_ = ops_[position];
    const Range read = cut_rows(op, rows);
    for (View& view : op.views) {
      if (view.rank == 1) continue;
      const Range own = &view == &op.in() ? read : rows;
      const int line = view.line;
      view.dims[1] = own.size();
      if (line >= 0) view.address = buffers_[line].data;
      if (!own.size()) continue;
      const Index start = line >= 0 ? view.offset - buffers_[line].held.begin * stage_.lines[line].pitch : 0;
      view.address += view.bytes(start + own.begin * view.strides[1]);
    }
    frame_.launch(stage_.begin + position, op, Parallel(worker_));
  }

  const Frame& frame_;
  const Stage& stage_;
  Worker& worker_;
  std::vector<Instruction> ops_;
  Instruction cut_{};  // the one that is running, whose vectors keep their memory
  std::vector<LineBuffer> buffers_;
  Index next_row_ = 0;
};

}  // namespace

void run_chain(const Frame& frame, const Stage& stage, const Parallel& parallel) {
  // Each thread starts with an equal share of the rows, whose last strip may be lower than the others.
  const Instruction& last = frame.schedule.instructions[stage.end - 1];
  const Index height = last.out().dims[1];
  const Index share = round_up(ceil_div(height, parallel.threads()), last.kernel->row_alignment),
              strips = ceil_div(share, stage.strip);
  using Runner = std::unique_ptr<ChainRunner>;
  parallel.for_each_with<Runner>(ceil_div(height, share) * strips, [&](Index task, Worker& worker, Runner& runner) {
    const Index first = task / strips * share, begin = first + task % strips * stage.strip;
    const Range rows{begin, std::min({begin + stage.strip, first + share, height})};
    if (rows.size() <= 0) return;
    if (!runner) runner = std::make_unique<ChainRunner>(frame, stage, worker);
    runner->run(rows);
  });
}

}  // namespace jaxexec
