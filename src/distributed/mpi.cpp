#include "distributed/mpi.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <limits>
#include <map>
#include <thread>

#include "device/shared_library.h"

namespace treadle {
namespace {

// MPI has two binary interfaces, so no one header serves. A handle is the address of a global in
// Open MPI, and a 32-bit constant in MPICH and its descendants. An integer argument carries either.
using Handle = std::intptr_t;
struct Predefined {
  const char* open_mpi;
  Handle mpich;
};
constexpr Predefined kAllRanks{"ompi_mpi_comm_world", 0x44000000};
constexpr Predefined kThisRank{"ompi_mpi_comm_self", 0x44000001};
constexpr int kThreadSerialized = 2;

constexpr const char* kMpiRemedy =
    "install Open MPI or MPICH, or set TREADLE_MPI_LIBRARY to the library of your mpirun";

/// Tensors smaller than this travel together, since a message costs more than copying them.
constexpr std::int64_t kPackedBytes = 64 << 10;

/// The library that belongs to the launcher: the one installed with it, else the system's.
std::string find_mpi(const Launcher& launcher) {
  if (const char* chosen = std::getenv("TREADLE_MPI_LIBRARY")) return chosen;
  std::vector<std::string> names;
  if (launcher.vendor != Launcher::Vendor::mpich) names = {"libmpi.so.40"};
  if (launcher.vendor != Launcher::Vendor::open_mpi) {
    names.insert(names.end(), {"libmpi.so.12", "libmpich.so.12"});
  }
  std::error_code ignored;
  const auto program = std::filesystem::canonical(cat("/proc/", launcher.process, "/exe"), ignored);
  const auto prefix = program.parent_path().parent_path();
  for (const std::filesystem::path& folder :
       {"/" / prefix / "lib", "/" / prefix / "lib/x86_64-linux-gnu", {}}) {
    for (const std::string& name : names) {
      if (dlopen((folder / name).c_str(), RTLD_NOW) != nullptr) return folder / name;
    }
  }
  return names.front();
}

/// Between two looks at a request, sleeps for a small part of the time that has passed. To yield is
/// quicker at first, but beside a busy thread it gives away a whole time slice.
void pause_after(std::chrono::steady_clock::duration waited, bool beside_kernels) {
  using namespace std::chrono_literals;
  if (waited < 1ms && !beside_kernels) return std::this_thread::yield();
  std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 32, 20us, 2ms));
}

}  // namespace

struct Mpi::Api : Library {
  explicit Api(const std::string& file) : Library(file.c_str(), kMpiRemedy) {
    const auto has = [&](const char* name) {
      return dlsym(dlopen(file.c_str(), RTLD_NOW), name) != nullptr;
    };
    is_open_mpi = has(kAllRanks.open_mpi);
    if (!is_open_mpi && !has("MPIR_Dup_fn")) {
      fail(ErrorKind::unsupported, file, " has the interface of neither Open MPI nor MPICH");
    }
    all_ranks = handle(kAllRanks);
    this_rank = handle(kThisRank);
    in_place = std::bit_cast<void*>(Handle{is_open_mpi ? 1 : -1});
    for (const auto& [fn, name] : {std::pair(Fn::max, Predefined{"ompi_mpi_op_max", 0x58000001}),
                                   {Fn::min, {"ompi_mpi_op_min", 0x58000002}},
                                   {Fn::add, {"ompi_mpi_op_sum", 0x58000003}}}) {
      operations[fn] = handle(name);
    }
    for (const auto& [dtype, name] :
         {std::pair(DType::u8, Predefined{"ompi_mpi_uint8_t", 0x4c00013b}),
          {DType::u16, {"ompi_mpi_uint16_t", 0x4c00023c}},
          {DType::u32, {"ompi_mpi_uint32_t", 0x4c00043d}},
          {DType::u64, {"ompi_mpi_uint64_t", 0x4c00083e}},
          {DType::i32, {"ompi_mpi_int32_t", 0x4c000439}},
          {DType::i64, {"ompi_mpi_int64_t", 0x4c00083a}},
          {DType::f32, {"ompi_mpi_float", 0x4c00040a}},
          {DType::f64, {"ompi_mpi_double", 0x4c00080b}}}) {
      types[dtype] = handle(name);
    }
  }

  Handle handle(const Predefined& name) const {
    if (!is_open_mpi) return name.mpich;
    // A program that links MPI has its own copy of the global, which the library then uses too.
    void* copy = dlsym(RTLD_DEFAULT, name.open_mpi);
    return std::bit_cast<Handle>(copy != nullptr ? copy : find(name.open_mpi));
  }

  void check(int status) const {
    if (status == 0) return;
    std::array<char, 1024> text{};
    int length = 0;
    MPI_Error_string(status, text.data(), &length);
    fail(ErrorKind::device, "MPI failed: ", text.data());
  }

  template <class... Parameters>
  using Function = int (*)(Parameters...);
  using Reduce = Function<const void*, void*, int, Handle, Handle, Handle>;
  using CopyAttribute = Function<Handle, int, void*, void*, void*, int*>;
  using DeleteAttribute = Function<Handle, int, void*, void*>;

  TREADLE_IMPORT_AS(MPI_Initialized, Function<int*>);
  TREADLE_IMPORT_AS(MPI_Init_thread, Function<int*, char***, int, int*>);
  TREADLE_IMPORT_AS(MPI_Query_thread, Function<int*>);
  TREADLE_IMPORT_AS(MPI_Finalized, Function<int*>);
  TREADLE_IMPORT_AS(MPI_Finalize, Function<>);
  TREADLE_IMPORT_AS(MPI_Error_string, Function<int, char*, int*>);
  TREADLE_IMPORT_AS(MPI_Comm_dup, Function<Handle, Handle*>);
  TREADLE_IMPORT_AS(MPI_Comm_rank, Function<Handle, int*>);
  TREADLE_IMPORT_AS(MPI_Comm_size, Function<Handle, int*>);
  TREADLE_IMPORT_AS(MPI_Comm_create_keyval, Function<CopyAttribute, DeleteAttribute, int*, void*>);
  TREADLE_IMPORT_AS(MPI_Comm_set_attr, Function<Handle, int, void*>);
  TREADLE_IMPORT_AS(MPI_Iallreduce,
                    Function<const void*, void*, int, Handle, Handle, Handle, Handle*>);
  TREADLE_IMPORT_AS(MPI_Test, Function<Handle*, int*, void*>);
  TREADLE_IMPORT_AS(MPI_Allreduce, Reduce);
  TREADLE_IMPORT_AS(MPI_Reduce_scatter_block, Reduce);
  TREADLE_IMPORT_AS(MPI_Allgather, Function<const void*, int, Handle, void*, int, Handle, Handle>);
  TREADLE_IMPORT_AS(MPI_Bcast, Function<void*, int, Handle, int, Handle>);

  bool is_open_mpi = false;
  Handle all_ranks = 0;
  Handle this_rank = 0;
  void* in_place = nullptr;
  std::map<Fn, Handle> operations;
  std::map<DType, Handle> types;
};

Mpi::Mpi(const Launcher& launcher, void (*at_end)())
    : api_(std::make_unique<Api>(find_mpi(launcher))) {
  int started = 0;
  int threads = 0;
  api_->check(api_->MPI_Initialized(&started));
  owns_ = started == 0;
  api_->check(owns_ ? api_->MPI_Init_thread(nullptr, nullptr, kThreadSerialized, &threads)
                    : api_->MPI_Query_thread(&threads));
  if (threads < kThreadSerialized) {
    fail(ErrorKind::unsupported, "MPI serves only one thread, but exchanges run on another. ",
         "Start it with MPI_Init_thread and MPI_THREAD_SERIALIZED, or leave that to Treadle");
  }
  api_->check(api_->MPI_Comm_size(api_->all_ranks, &size_));
  if (size_ != launcher.size.value_or(size_)) {
    fail(ErrorKind::device, "mpirun started ", *launcher.size, " ranks, but the MPI library sees ",
         size_, ", so it is another's. Set TREADLE_MPI_LIBRARY to the library of your mpirun");
  }
  api_->check(api_->MPI_Comm_rank(api_->all_ranks, &rank_));
  api_->check(api_->MPI_Comm_dup(api_->all_ranks, &communicator_));

  // The first thing that MPI_Finalize does is to delete the attributes of MPI_COMM_SELF.
  const auto skip = [](Handle, int, void*, void*, void*, int* copied) { return *copied = 0; };
  const auto end = [](Handle, int, void* function, void*) {
    reinterpret_cast<void (*)()>(function)();
    return 0;
  };
  int key = 0;
  api_->check(api_->MPI_Comm_create_keyval(skip, end, &key, nullptr));
  api_->check(api_->MPI_Comm_set_attr(api_->this_rank, key, reinterpret_cast<void*>(at_end)));
}

Mpi::~Mpi() = default;

void Mpi::finalize() {
  int ended = 0;
  api_->MPI_Finalized(&ended);
  if (owns_ && ended == 0) api_->MPI_Finalize();
}

bool Mpi::agree_on(std::uint64_t number, bool beside_kernels) {
  // The greatest of the numbers, and the complement of the least.
  std::array<std::uint64_t, 2> extremes{number, ~number};
  Handle request = 0;
  api_->check(api_->MPI_Iallreduce(api_->in_place, extremes.data(), 2, api_->types.at(DType::i64),
                                   api_->operations.at(Fn::max), communicator_, &request));
  const auto start = std::chrono::steady_clock::now();
  std::array<std::int64_t, 8> status{};
  for (int done = 0;; pause_after(std::chrono::steady_clock::now() - start, beside_kernels)) {
    api_->check(api_->MPI_Test(&request, &done, status.data()));
    if (done != 0) return extremes[0] == ~extremes[1];
  }
}

std::vector<std::string> Mpi::gather(const std::string& text) {
  std::vector<std::string> texts(size_, text);
  for (int root = 0; root < size_; ++root) {
    const Exchange broadcast{.kind = Exchange::Kind::broadcast, .root = root};
    std::int64_t length = std::ssize(text);
    exchange_one(broadcast, {DType::i64, {}, &length}, {DType::i64, {}, &length});
    texts[root].resize(length);
    const HostTensor letters{DType::u8, {&length, 1}, texts[root].data()};
    exchange_one(broadcast, letters, letters);
  }
  return texts;
}

void Mpi::exchange(const Exchange& exchange, HostTensors inputs, HostTensors outputs) {
  const auto is_packed = [&](const HostTensor& tensor) {
    return exchange.keeps_shape() && inputs.size() > 1 && tensor.bytes() < kPackedBytes;
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!is_packed(inputs[i])) exchange_one(exchange, inputs[i], outputs[i]);
  }
  for (std::size_t number = 0; number < kPlainDTypes; ++number) {
    const auto dtype = static_cast<DType>(number);
    const auto belongs = [&](const HostTensor& x) { return x.dtype == dtype && is_packed(x); };
    packed_.clear();
    for (const HostTensor& input : inputs) {
      const auto* data = static_cast<const std::byte*>(input.data);
      if (belongs(input)) packed_.insert(packed_.end(), data, data + input.bytes());
    }
    const std::int64_t count = std::ssize(packed_) / byte_width(dtype);
    const HostTensor whole{dtype, {&count, 1}, packed_.data()};
    exchange_one(exchange, whole, whole);
    for (const std::byte* next = packed_.data(); const HostTensor& output : outputs) {
      if (!belongs(output)) continue;
      std::copy_n(next, output.bytes(), static_cast<std::byte*>(output.data));
      next += output.bytes();
    }
  }
}

void Mpi::exchange_one(const Exchange& exchange, const HostTensor& input,
                       const HostTensor& output) {
  const std::int64_t elements = std::min(input.count(), output.count());
  if (elements == 0) return;
  if (elements > std::numeric_limits<int>::max()) {
    fail(ErrorKind::unsupported, "MPI cannot carry ", elements,
         " elements at once. Exchange the array in parts of under 2^31");
  }
  const auto count = static_cast<int>(elements);
  // What is only moved goes as unsigned integers, since MPI lacks some types.
  const Handle type =
      api_->types.at(exchange.reduces() ? input.dtype : *find_dtype('u', bit_width(input.dtype)));
  const void* from = input.data == output.data ? api_->in_place : input.data;
  const Handle operation = api_->operations.at(exchange.fn);
  switch (exchange.kind) {
    case Exchange::Kind::all_reduce:
      return api_->check(
          api_->MPI_Allreduce(from, output.data, count, type, operation, communicator_));
    case Exchange::Kind::reduce_scatter:
      return api_->check(
          api_->MPI_Reduce_scatter_block(from, output.data, count, type, operation, communicator_));
    case Exchange::Kind::all_gather:
      return api_->check(
          api_->MPI_Allgather(from, count, type, output.data, count, type, communicator_));
    case Exchange::Kind::broadcast:
      if (rank_ == exchange.root) std::memmove(output.data, input.data, input.bytes());
      return api_->check(api_->MPI_Bcast(output.data, count, type, exchange.root, communicator_));
    case Exchange::Kind::wait: bug("a wait carries nothing");
  }
}

}  // namespace treadle
