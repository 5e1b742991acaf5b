// Decoding a program. A word that is not negative is a number. The word ~i is the i-th product of run-time sizes.
#include "program.h"

#include <cstring>

namespace jaxexec {
namespace {

constexpr Index kMaxNumber = Index{1} << 40;

class Reader {
 public:
  explicit Reader(Span<int64_t> words) : words_(words) {}

  Index raw() {
    require(position_ < words_.size, "it ends early");
    return words_.data[position_++];
  }

  Index number(Index limit = kMaxNumber) {
    Index word = raw();
    if (word < 0) {
      require(size_t(~word) < products_.size(), "it names a product that it does not have");
      word = products_[~word];
    }
    require(0 <= word && word < limit, "a number is out of range");
    return word;
  }

  int count() { return int(number(std::min<Index>(words_.size, INT32_MAX))); }

  template <class Enum>
  Enum enumerator() {
    return Enum(number(Index(Enum::count)));
  }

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

View read_view(Reader& reader, size_t buffers) {
  View view;
  view.buffer = int(reader.number(buffers));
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

Instruction read_instruction(Reader& reader, size_t buffers) {
  Instruction instruction;
  instruction.kernel = reader.enumerator<Kernel>();
  instruction.mode = reader.enumerator<Mode>();
  instruction.y = read_window(reader);
  instruction.x = read_window(reader);
  instruction.groups = reader.number();
  instruction.panel = reader.number();
  for (float& number : instruction.numbers) number = reader.real();
  instruction.views.resize(reader.count());
  for (View& view : instruction.views) view = read_view(reader, buffers);
  instruction.steps.resize(reader.number(kMaxSteps + 1));
  for (Step& step : instruction.steps) {
    step.kind = reader.enumerator<StepKind>();
    step.operand = int(reader.number(instruction.views.size()));
    for (float& number : step.numbers) number = reader.real();
  }
  return instruction;
}

}  // namespace

const char* name_of(Kernel kernel) {
#define JAXEXEC_NAME(name) #name,
  static const char* const names[] = {JAXEXEC_KERNELS(JAXEXEC_NAME)};
#undef JAXEXEC_NAME
  return names[int(kernel)];
}

std::vector<Index> key_of(Span<int64_t> words, Span<int32_t> sizes) { return Reader(words).key(sizes); }

Program decode(Span<int64_t> words, Span<int32_t> sizes, Index lanes, Index max_panel) {
  Reader reader(words);
  reader.products(reader.key(sizes));
  Program program;
  program.lingers = reader.number(2);
  program.sizes.resize(reader.count());
  program.arguments = int(reader.number(program.sizes.size() + 1));
  program.results = int(reader.number(program.sizes.size() - program.arguments + 1));
  for (Index& size : program.sizes) size = reader.number();
  for (int left = reader.count(); left > 0; --left) {
    program.instructions.push_back(read_instruction(reader, program.sizes.size()));
  }
  validate(program, lanes, max_panel);
  return program;
}

double work_of(const Instruction& op) {
  const double results = op.out().count(), taps = op.y.size * op.x.size;
  switch (op.kernel) {
    case Kernel::conv:
    case Kernel::winograd:
      return results * taps * (op.in().dims[3] / op.groups);
    case Kernel::depthwise:
    case Kernel::pool:
      return results * taps;
    case Kernel::matmul:
      return results * op.in().dims[3];
    case Kernel::filter_grad:
      return double(op.views[2].count()) * op.out().dims[2];
    case Kernel::recurrent:
      return double(op.in().count()) * op.out().dims[1];
    default:
      return std::max<double>(results, op.in().count());
  }
}

}  // namespace jaxexec
