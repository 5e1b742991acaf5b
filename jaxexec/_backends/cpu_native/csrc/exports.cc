// The functions that `library.py` calls. A text lasts until its thread's next call of one of them.
#include <cstring>
#include <sstream>

#include "call.h"
#include "update.h"

namespace jaxexec {
namespace {

const char* kept(std::string text) {
  static thread_local std::string last;
  return (last = std::move(text)).c_str();
}

#define JAXEXEC_NAME(name, ...) #name,
const char* const kTypeNames[] = {"none", JAXEXEC_TYPES(JAXEXEC_NAME) "any"};
const char* const kStepNames[] = {JAXEXEC_STEPS(JAXEXEC_NAME)};

std::string names_of(const Types& types) {
  std::string text;
  for (int number = 0; number < count_of(types); ++number) (text += kTypeNames[int(types[number])]) += " ";
  return text;
}

}  // namespace

// Chooses the instruction set `name` if this CPU has it, and describes the one in use. Each line is a table's name and
// then the fields of one of its rows, separated by tabs.
JAXEXEC_EXPORT const char* jaxexec_start(const char* name) {
  std::ostringstream text;
  for (const Isa* isa : supported_isas()) {
    if (!std::strcmp(isa->name, name)) choose_isa(*isa);
    text << "supported\t" << isa->name << "\n";
  }
  const Isa& isa = chosen_isa();
  text << "limits\t" << isa.lanes << "\t" << isa.max_panel << "\t" << kMaxRank << "\t" << kMaxElements << "\n";
  text << "adders\t" << (isa.lanes == 16 && rate_of(Feature::adders)) << "\n";
  for (int type = 1; type < int(Type::any); ++type) text << "types\t" << kTypeNames[type] << "\n";
  for (int kind = 0; kind < int(StepKind::count); ++kind)
    text << "steps\t" << kStepNames[kind] << "\t" << kOperands[kind] << "\n";
  for (const Kernel* kernel : isa.kernels) {
    text << "kernels\t" << kernel->name << "\t" << kernel->modes << "\t" << names_of(kernel->results) << "\t"
         << kernel->transposes << "\t" << (kernel->failure ? kernel->failure : "") << "\n";
  }
  for (const Dot* dot : isa.dots)
    text << "dots\t" << dot->name << "\t" << kTypeNames[int(dot->type)] << "\t" << dot->pack << "\t"
         << int(100 * rate_of(dot->needs)) << "\n";
  return kept(text.str());
}

// Why `run` would refuse a program that reads no run-time size, or an empty text.
JAXEXEC_EXPORT const char* jaxexec_refusal(const int64_t* words, size_t count) {
  try {
    decode({words, count}, {}, chosen_isa());
    return "";
  } catch (const std::exception& error) {
    return kept(error.what());
  }
}

// `sizes` are the depth, the columns and the span of a `Balanced`, and then the columns that are used.
JAXEXEC_EXPORT void jaxexec_balance(float* weights, const int64_t* sizes) {
  chosen_isa().balance({sizes[0], sizes[1], sizes[2], weights}, sizes[3]);
}

// False if it lacked memory, and so changed nothing. `control` is a control word.
JAXEXEC_EXPORT bool jaxexec_update(const Update* updates, size_t count, int32_t control) {
  try {
    update({updates, count}, control & 0xffff, control >> 16);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

JAXEXEC_EXPORT void jaxexec_watch_signals(Interpreter* interpreter) { watch_signals(interpreter); }

JAXEXEC_EXPORT int64_t jaxexec_idle_bytes() { return ThreadPool::idle_bytes(); }
JAXEXEC_EXPORT void jaxexec_release_memory() { ThreadPool::release_memory(); }

}  // namespace jaxexec
