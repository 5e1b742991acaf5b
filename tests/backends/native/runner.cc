// Runs native programs for `remote.py`. Each message is its length in 8 bytes, then its contents.
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "library.h"

extern "C" const char* jaxexec_start(const char* name);
extern "C" const char* jaxexec_refusal(const int64_t* words, size_t count);

namespace {

constexpr int kThreads = 3;  // more than a small machine has cores, and a divisor of few sizes

// Exactly as large as the message, so that a sanitizer sees any access outside it.
template <class T>
std::vector<T> receive() {
  int64_t bytes;
  if (std::fread(&bytes, sizeof bytes, 1, stdin) != 1) std::_Exit(0);
  std::vector<T> items(bytes / sizeof(T));
  if (bytes && std::fread(items.data(), bytes, 1, stdin) != 1) std::_Exit(1);
  return items;
}

void send(const void* data, int64_t bytes) {
  std::fwrite(&bytes, sizeof bytes, 1, stdout);
  std::fwrite(data, bytes, 1, stdout);
  std::fflush(stdout);
}

void start() {
  const std::vector<char> name = receive<char>();
  const std::string description = jaxexec_start(std::string(name.begin(), name.end()).c_str());
  send(description.data(), description.size());
}

void refusal() {
  const auto program = receive<int64_t>();
  const std::string reason = jaxexec_refusal(program.data(), program.size());
  send(reason.data(), reason.size());
}

void run() {
  const auto program = receive<int64_t>(), counts = receive<int64_t>();  // of arguments, then of each result's floats
  const auto sizes = receive<int32_t>();
  std::vector<std::vector<float>> buffers;
  for (int64_t number = 0; number < counts[0]; ++number) buffers.push_back(receive<float>());
  for (size_t number = 1; number < counts.size(); ++number) buffers.emplace_back(counts[number]);

  const auto summon = [](void (*function)(void*), void* argument) {
    std::thread(function, argument).detach();
    return true;
  };
  jaxexec::Call call{
      {program.data(), program.size()}, "", {sizes.data(), sizes.size()}, {}, int(counts[0]), kThreads, summon};
  for (std::vector<float>& buffer : buffers) call.buffers.push_back({buffer.data(), int64_t(buffer.size())});
  jaxexec::run(call);
  for (size_t number = counts[0]; number < buffers.size(); ++number) {
    send(buffers[number].data(), buffers[number].size() * sizeof(float));
  }
}

}  // namespace

int main() {
  void (*const requests[])() = {start, run, refusal};
  for (;;) requests[receive<int64_t>()[0]]();
}
