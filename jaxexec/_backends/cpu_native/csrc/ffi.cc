// The handler that XLA calls. Its first argument holds the run-time sizes and ends with the control word, and the rest
// are the program's buffers.
#include <cstring>
#include <new>

#include "call.h"
#include "xla/ffi/api/c_api.h"

namespace jaxexec {
namespace {

// The version of the oldest JAX that is supported, whichever header this is built with. Later ones accept it.
constexpr int kApiMajor = 0, kApiMinor = 3;

XLA_FFI_Error* error(const XLA_FFI_Api* api, XLA_FFI_Error_Code code, const std::string& message) {
  XLA_FFI_Error_Create_Args args{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message.c_str(), code};
  return api->XLA_FFI_Error_Create(&args);
}

bool succeeded(const XLA_FFI_Api* api, XLA_FFI_Error* failure) {
  if (!failure) return true;
  XLA_FFI_Error_Destroy_Args args{XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, failure};
  api->XLA_FFI_Error_Destroy(&args);
  return false;
}

Buffer buffer_of(const void* given) {
  const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(given);
#define JAXEXEC_MATCH(name, xla, bytes) buffer.dtype == XLA_FFI_DataType_##xla ? Type::name:
  const Type type = JAXEXEC_TYPES(JAXEXEC_MATCH) Type::none;
  Index size = 1;
  for (int64_t axis = 0; axis < buffer.rank; ++axis) size *= buffer.dims[axis];
  return {type, size, static_cast<std::byte*>(buffer.data)};
}

template <class T>
const T* find_attribute(const XLA_FFI_Attrs& attributes, std::string_view name, XLA_FFI_AttrType type) {
  for (int64_t number = 0; number < attributes.size; ++number) {
    const XLA_FFI_ByteSpan& own = *attributes.names[number];
    if (name == std::string_view(own.ptr, own.len) && attributes.types[number] == type) {
      return static_cast<const T*>(attributes.attrs[number]);
    }
  }
  return nullptr;
}

template <class T>
const T& attribute(const XLA_FFI_Attrs& attributes, std::string_view name, XLA_FFI_AttrType type) {
  const T* found = find_attribute<T>(attributes, name, type);
  require(found, "the call lacks an attribute");
  return *found;
}

// Adds the arrays that the caller lends. `lending.py` writes their table, which follows the sizes: its own address, and
// then the address and the bytes of each array. XLA keeps the table alive while it reads it in place, and the table
// keeps the arrays alive. A copy of the table would not.
void add_lent_buffers(Call& call, const XLA_FFI_Array& loans) {
  struct Loan {
    int64_t place, slot, type, is_argument;
  };
  constexpr size_t kSizes = 1024;  // MAX_SIZE_TERMS
  require(loans.dtype == XLA_FFI_DataType_S64 && call.sizes.size >= kSizes + 2, "the call lacks its table of arrays");
  const auto* table = reinterpret_cast<const int64_t*>(call.sizes.data + kSizes);
  require(table[0] == reinterpret_cast<intptr_t>(table), "its table of arrays has been copied");
  const size_t slots = (call.sizes.size - kSizes - 2) / 4;
  for (size_t number = 0; number < loans.size / 4; ++number) {
    Loan loan;
    std::memcpy(&loan, static_cast<const char*>(loans.data) + number * sizeof loan, sizeof loan);
    require(size_t(loan.place) <= call.buffers.size() && size_t(loan.slot) < slots &&
                size_t(loan.type) < size_t(Type::any) - 1,
            "it names an array that it is not lent");
    const Type type = Type(1 + loan.type);
    const int64_t* entry = table + 1 + 2 * loan.slot;
    call.buffers.insert(call.buffers.begin() + loan.place,
                        {type, entry[1] / bytes_of(type, 1), reinterpret_cast<std::byte*>(entry[0])});
    call.arguments += bool(loan.is_argument);
  }
}

Call call_of(const XLA_FFI_CallFrame& frame) {
  Call call;
  const auto& program = attribute<XLA_FFI_Array>(frame.attrs, "program", XLA_FFI_AttrType_ARRAY);
  const auto& labels = attribute<XLA_FFI_ByteSpan>(frame.attrs, "labels", XLA_FFI_AttrType_STRING);
  require(program.dtype == XLA_FFI_DataType_S64 && frame.args.size >= 1, "the call lacks its program or its sizes");
  call.program = {static_cast<const int64_t*>(program.data), program.size};
  call.labels = {labels.ptr, labels.len};
  const Buffer sizes = buffer_of(frame.args.args[0]);
  require(sizes.type == Type::int32 && sizes.size >= 1, "its sizes have the wrong type");
  call.sizes = {reinterpret_cast<const int32_t*>(sizes.address), size_t(sizes.size)};
  call.buffers.reserve(frame.args.size + frame.rets.size);
  for (int64_t number = 1; number < frame.args.size; ++number)
    call.buffers.push_back(buffer_of(frame.args.args[number]));
  call.arguments = int(call.buffers.size());
  for (int64_t number = 0; number < frame.rets.size; ++number)
    call.buffers.push_back(buffer_of(frame.rets.rets[number]));
  if (const auto* loans = find_attribute<XLA_FFI_Array>(frame.attrs, "lent", XLA_FFI_AttrType_ARRAY))
    add_lent_buffers(call, *loans);

  int64_t threads = 1;
  XLA_FFI_ThreadPool_NumThreads_Args asked{XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr, frame.ctx,
                                           &threads};
  call.threads = succeeded(frame.api, frame.api->XLA_FFI_ThreadPool_NumThreads(&asked)) ? int(threads) : 1;
  call.control = call.sizes.data + call.sizes.size - 1;
  const int32_t word = std::max(__atomic_load_n(call.control, __ATOMIC_RELAXED), 0);
  call.cores = word >> 16;
  call.threads = std::clamp(word & 0xffff, 1, std::max(call.threads, 1));
  call.submit = [&frame](void (*function)(void*), void* argument) {
    XLA_FFI_ThreadPool_Schedule_Args args{XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame.ctx, function,
                                          argument};
    return succeeded(frame.api, frame.api->XLA_FFI_ThreadPool_Schedule(&args));
  };
  return call;
}

}  // namespace

JAXEXEC_EXPORT XLA_FFI_Error* jaxexec_handler(XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& metadata = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
    metadata.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, kApiMajor, kApiMinor};
    metadata.traits = 0;
    return nullptr;
  }
  try {
    run(call_of(*frame));
    return nullptr;
  } catch (const InvalidProgram& reason) {
    return error(frame->api, XLA_FFI_Error_Code_INVALID_ARGUMENT,
                 std::string("invalid native program: ") + reason.what());
  } catch (const Stopped& reason) {
    return error(frame->api, XLA_FFI_Error_Code_CANCELLED, reason.what());
  } catch (const std::bad_alloc&) {
    return error(frame->api, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED, "Out of memory in a native kernel");
  } catch (const std::exception& fault) {
    return error(frame->api, XLA_FFI_Error_Code_INTERNAL, fault.what());
  }
}

}  // namespace jaxexec
