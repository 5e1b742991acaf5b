// Decoding a program. It starts with a digest of the rest, the run-time sizes that it reads, and products of those.
// After that, a word that is not negative is a number, and the word ~i is the i-th product.
#include <cstring>

#include "kernel.h"

namespace jaxexec {
namespace {

constexpr size_t kDigestWords = 2;

class Reader {
 public:
  explicit Reader(Span<int64_t> words) : words_(words) {}

  Index raw() {
    require(position_ < words_.size, "it ends early");
    return words_.data[position_++];
  }

  Index number(Index limit = kMaxElements) {
    Index word = raw();
    if (word < 0) {
      require(size_t(~word) < products_.size(), "it names a product that it does not have");
      word = products_[~word];
    }
    require(0 <= word && word < limit, "a number is out of range");
    return word;
  }

  int count() { return int(number(std::min<Index>(words_.size, INT32_MAX))); }

  float real() {
    const uint32_t bits = uint32_t(number(Index{1} << 32));
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  // The digest, then the values of the sizes that the program reads.
  std::vector<Index> key(Span<int32_t> sizes) {
    std::vector<Index> found;
    for (size_t i = 0; i < kDigestWords; ++i) found.push_back(raw());
    for (int left = count(); left > 0; --left) found.push_back(sizes.data[number(sizes.size)]);
    return found;
  }

  void products(const std::vector<Index>& key) {
    for (int left = count(); left > 0; --left) {
      Index product = raw();
      for (int factors = count(); factors > 0; --factors) {
        const Index factor = key[kDigestWords + number(key.size() - kDigestWords)];
        require(!__builtin_mul_overflow(product, factor, &product), "a size overflows");
      }
      products_.push_back(product);
    }
  }

 private:
  Span<int64_t> words_;
  size_t position_ = 0;
  std::vector<Index> products_;
};

View read_view(Reader& reader, const std::vector<Buffer>& buffers) {
  View view;
  view.buffer = int(reader.number(buffers.size()));
  view.type = buffers[view.buffer].type;
  view.offset = reader.number();
  view.rank = int(reader.number(kMaxRank + 1));
  for (int axis = 0; axis < view.rank; ++axis) view.dims[axis] = reader.number();
  for (int axis = 0; axis < view.rank; ++axis) view.strides[axis] = reader.number() * (view.dims[axis] > 1);
  return view;
}

Window read_window(Reader& reader) {
  constexpr Index kLimit = 1 << 20;
  return {reader.number(kLimit), reader.number(kLimit), reader.number(kLimit), reader.number(kLimit)};
}

Instruction read_instruction(Reader& reader, const std::vector<Buffer>& buffers, const Isa& isa) {
  Instruction instruction;
  const Kernel& kernel = *(instruction.kernel = isa.kernels[reader.number(isa.kernels.size())]);
  instruction.results = count_of(kernel.results);
  instruction.inputs = count_of(kernel.inputs);
  instruction.mode = int(reader.number(1 + std::count(kernel.modes, kernel.modes + std::strlen(kernel.modes), ' ')));
  instruction.y = read_window(reader);
  instruction.x = read_window(reader);
  instruction.groups = reader.number();
  instruction.panel = reader.number();
  const Index dot = reader.number(isa.dots.size() + 1);  // counted from 1
  instruction.dot = dot ? isa.dots[dot - 1] : nullptr;
  require(!dot || rate_of(instruction.dot->needs), "this CPU lacks its dot product");
  instruction.failure = int32_t(reader.number(INT32_MAX));
  for (float& number : instruction.numbers) number = reader.real();
  instruction.views.resize(reader.count());
  for (View& view : instruction.views) view = read_view(reader, buffers);
  instruction.steps.resize(reader.number(kMaxSteps + 1));
  for (Step& step : instruction.steps) {
    step.kind = StepKind(reader.number(int(StepKind::count)));
    step.operand = int(reader.number(instruction.views.size()));
    for (float& number : step.numbers) number = reader.real();
  }
  return instruction;
}

}  // namespace

std::vector<Index> key_of(Span<int64_t> words, Span<int32_t> sizes) { return Reader(words).key(sizes); }

Program decode(Span<int64_t> words, Span<int32_t> sizes, const Isa& isa) {
  Reader reader(words);
  reader.products(reader.key(sizes));
  Program program;
  program.keep_alive = reader.number(2);
  program.buffers.resize(reader.count());
  program.arguments = int(reader.number(program.buffers.size() + 1));
  program.results = int(reader.number(program.buffers.size() - program.arguments + 1));
  program.updated = int(reader.number(program.results + 1));
  for (Buffer& buffer : program.buffers) buffer = {Type(1 + reader.number(int(Type::any) - 1)), reader.number()};
  for (int left = reader.count(); left > 0; --left) {
    program.instructions.push_back(read_instruction(reader, program.buffers, isa));
    if (program.instructions.back().kernel->failure) program.can_fail = true;
  }
  validate(program);
  return program;
}

}  // namespace jaxexec
