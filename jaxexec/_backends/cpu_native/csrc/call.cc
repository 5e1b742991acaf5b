#include "call.h"

#include <map>
#include <mutex>

namespace jaxexec {
namespace {

constexpr size_t kMaxPlannedInstructions = 4096;  // over all the plans that are kept; each takes about a kilobyte

struct Plans {
  std::atomic<const Isa*> isa{supported_isas()[0]};
  std::mutex mutex;
  std::map<std::vector<Index>, std::shared_ptr<const Plan>> by_key;
  size_t instructions = 0;
};

Plans& plans() {
  static Plans* const kept = new Plans;  // a call may still be running when the process exits
  return *kept;
}

std::shared_ptr<const Plan> plan_for(const Call& call, const std::vector<Index>& key) {
  Plans& kept = plans();
  std::unique_lock<std::mutex> lock(kept.mutex);
  if (const auto found = kept.by_key.find(key); found != kept.by_key.end()) return found->second;
  lock.unlock();
  const Isa& isa = chosen_isa();
  auto plan = std::make_shared<const Plan>(make_plan(decode(call.program, call.sizes, isa), isa, call.threads));
  lock.lock();
  if (kept.instructions > kMaxPlannedInstructions) {
    kept.by_key.clear();
    kept.instructions = 0;
  }
  kept.instructions += plan->program.instructions.size();
  return kept.by_key[key] = plan;
}

}  // namespace

std::vector<const Isa*> supported_isas() {
#if defined(__x86_64__)
  if (vector_bits() < 256) return {&portable::isa};
  if (vector_bits() < 512) return {&avx2::isa, &portable::isa};
  return {&avx512::isa, &avx2::isa, &portable::isa};
#elif defined(__aarch64__)
  return {&neon::isa, &portable::isa};
#else
  return {&portable::isa};
#endif
}

const Isa& chosen_isa() { return *plans().isa; }

void choose_isa(const Isa& isa) {
  const std::lock_guard<std::mutex> lock(plans().mutex);
  plans().isa = &isa;
  plans().by_key.clear();
}

void run(Call call) {
  std::vector<Index> key = key_of(call.program, call.sizes);
  key.push_back(call.threads);
  const std::shared_ptr<const Plan> plan = plan_for(call, key);
  const Program& program = plan->program;
  require(call.arguments == program.arguments + program.updated &&
              call.buffers.size() == size_t(call.arguments + program.results),
          "the call has the wrong number of buffers");
  call.buffers.erase(call.buffers.begin() + program.arguments, call.buffers.begin() + call.arguments);
  for (size_t number = 0; number < call.buffers.size(); ++number) {
    require(call.buffers[number].type == program.buffers[number].type, "a buffer has the wrong type");
    require(call.buffers[number].size >= program.buffers[number].size, "a buffer is smaller than the program needs");
  }
  for (size_t number = call.arguments; number < call.buffers.size(); ++number)
    prepare_to_write(call.buffers[number].address, bytes_of(call.buffers[number].type, call.buffers[number].size));
  const std::unique_ptr<Timing[]> timings(is_profiling() ? new Timing[program.instructions.size()] : nullptr);
  Stopper stopper(call.control);
  const ThreadPool::Lease lease(call.threads, call.cores, std::move(call.submit), stopper, program.keep_alive);
  execute(*plan, lease.pool(), call.buffers, timings.get());
  if (timings) add_to_profile(key, *plan, call.labels, timings.get());
}

}  // namespace jaxexec
