// Runs native programs for `remote.py`. Each message is its length in 8 bytes, then its contents.
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "call.h"

extern "C" const char* jaxexec_start(const char* name);
extern "C" const char* jaxexec_refusal(const int64_t* words, size_t count);
extern "C" const char* jaxexec_profile(int goes_on);
extern "C" void jaxexec_balance(float* weights, const int64_t* sizes);

namespace {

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

void profile() {
  const std::string totals = jaxexec_profile(int(receive<int64_t>()[0]));
  send(totals.data(), totals.size());
}

void balance() {
  auto weights = receive<float>();
  jaxexec_balance(weights.data(), receive<int64_t>().data());
  send(weights.data(), weights.size() * sizeof(float));
}

void run(int threads) {
  const auto program = receive<int64_t>(), types = receive<int64_t>();
  const auto sizes = receive<int32_t>();
  const size_t arguments = receive<int64_t>()[0];
  const auto submit = [](void (*function)(void*), void* argument) {
    std::thread(function, argument).detach();
    return true;
  };
  jaxexec::Call call{
      {program.data(), program.size()}, "", {sizes.data(), sizes.size()}, {}, int(arguments), threads, submit};
  std::vector<std::vector<std::byte>> buffers;  // the arguments, then what the results hold at first
  for (const int64_t code : types) {
    std::vector<std::byte>& bytes = buffers.emplace_back(receive<std::byte>());
    const auto type = jaxexec::Type(1 + code);
    call.buffers.push_back({type, int64_t(bytes.size()) / jaxexec::bytes_of(type, 1), bytes.data()});
  }
  std::string refusal;
  try {
    jaxexec::run(call);
  } catch (const jaxexec::InvalidProgram& reason) {
    refusal = reason.what();
  } catch (const std::bad_alloc&) {
    refusal = "out of memory";
  }
  send(refusal.data(), refusal.size());
  for (size_t number = arguments; number < buffers.size(); ++number)
    send(buffers[number].data(), buffers[number].size());
}

}  // namespace

// Its argument is the number of threads.
int main(int, char** arguments) {
  const std::function<void()> requests[] = {start, [&] { run(std::atoi(arguments[1])); }, refusal, balance, profile};
  for (;;) requests[receive<int64_t>()[0]]();
}
