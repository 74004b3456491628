#include "treadle/c_api.h"

#include <algorithm>
#include <array>
#include <deque>
#include <new>

#include "base/error.h"
#include "onnx/document.h"
#include "treadle/treadle.h"

namespace treadle {
namespace {

constexpr int kMostTypeNumber = 63;

/// Of a fixed size, so that noting a failure cannot fail.
thread_local std::array<char, 2048> last_error{};
thread_local struct {
  int (*wanted)(void*) = nullptr;
  void* context = nullptr;
} interruption;

treadle_status note(int status, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return static_cast<treadle_status>(status);
}

template <class Work>
treadle_status status_of(const Work& work) {
  try {
    std::optional<Interruption> scope;
    if (const auto given = interruption; given.wanted != nullptr) {
      scope.emplace([given] { return given.wanted(given.context) != 0; });
    }
    work();
    return TREADLE_OK;
  } catch (const Error& error) {
    static_assert(TREADLE_ERROR_ARGUMENT + int(ErrorKind::internal) == TREADLE_ERROR_INTERNAL);
    return note(TREADLE_ERROR_ARGUMENT + static_cast<int>(error.kind()), error.what());
  } catch (const Interrupted& stopped) {
    return note(TREADLE_INTERRUPTED, stopped.what());
  } catch (const std::bad_alloc&) {
    return note(TREADLE_ERROR_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return note(TREADLE_ERROR_INTERNAL, error.what());
  }
}

template <class T>
T* given(T* pointer, std::string_view what) {
  if (pointer == nullptr) fail(ErrorKind::argument, what, " cannot be NULL");
  return pointer;
}

template <class T>
std::span<const T> given(const T* items, std::size_t count, std::string_view what) {
  return {count == 0 ? items : given(items, what), count};
}

std::int32_t number_of(DType dtype) {
  for (std::int32_t number = 1; number <= kMostTypeNumber; ++number) {
    if (onnx::dtype_of(number) == dtype) return number;
  }
  bug("a type has no number in ONNX");
}

Feed feed_of(const treadle_tensor& tensor) {
  const std::string_view name = given(tensor.name, "a feed's name");
  const std::optional<DType> dtype = onnx::dtype_of(tensor.type);
  if (!dtype || tensor.rank < 0 || tensor.rank > onnx::kMaxRank) {
    fail(ErrorKind::argument, "input \"", name, "\" cannot have type ", tensor.type, " and rank ",
         tensor.rank);
  }
  return {name,
          {*dtype, given(tensor.shape, tensor.rank, "a feed's shape"), tensor.data,
           tensor.device != nullptr ? tensor.device : "cpu"}};
}

SessionOptions options_of(const treadle_options* options) {
  if (options == nullptr) return {};
  return {.device = options->device != nullptr ? options->device : "",
          .precision = parse_precision(options->precision != nullptr ? options->precision : "f32"),
          .threads = options->threads,
          .memory_limit = options->memory_limit,
          .tune = options->tune != 0};
}

/// A session's inputs or outputs, as C sees them.
struct Declared {
  explicit Declared(const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      std::vector<std::int64_t>& shape = shapes.emplace_back();
      for (const Extent& extent : port.shape.value_or(std::vector<Extent>())) {
        const auto* size = std::get_if<std::int64_t>(&extent);
        shape.push_back(size != nullptr ? *size : -1);
      }
      const auto rank = port.shape ? static_cast<std::int32_t>(shape.size()) : -1;
      tensors.push_back({port.name.c_str(), number_of(port.dtype), rank, shape.data()});
    }
  }

  std::deque<std::vector<std::int64_t>> shapes;
  std::vector<treadle_tensor> tensors;
};

const treadle_tensor* at(const std::vector<treadle_tensor>& tensors, std::size_t index) {
  return index < tensors.size() ? &tensors[index] : nullptr;
}

}  // namespace
}  // namespace treadle

using namespace treadle;

// NOLINTBEGIN(readability-identifier-naming)
struct treadle_session {
  Session session;
  Declared inputs{session.inputs()};
  Declared outputs{session.outputs()};
};

struct treadle_results {
  std::vector<std::string> names;
  std::vector<Tensor> owners;
  std::vector<treadle_tensor> tensors;
};
// NOLINTEND(readability-identifier-naming)

const char* treadle_version() { return version().data(); }  // NOLINT(*-stringview-*): a literal.
const char* treadle_last_error() { return last_error.data(); }

treadle_status treadle_open(const char* path, const treadle_options* options,
                            treadle_session** session) {
  return status_of([&] {
    *given(session, "the place for the session") = nullptr;
    *session = new treadle_session{Session(given(path, "the path"), options_of(options))};
  });
}

treadle_status treadle_open_bytes(const void* model, size_t bytes, const treadle_options* options,
                                  treadle_session** session) {
  return status_of([&] {
    *given(session, "the place for the session") = nullptr;
    const auto content = given(static_cast<const std::byte*>(model), bytes, "the model");
    *session = new treadle_session{
        Session::from_bytes({content.begin(), content.end()}, options_of(options))};
  });
}

void treadle_close(treadle_session* session) { delete session; }

const treadle_tensor* treadle_input(const treadle_session* session, size_t index) {
  return session != nullptr ? at(session->inputs.tensors, index) : nullptr;
}

const treadle_tensor* treadle_output(const treadle_session* session, size_t index) {
  return session != nullptr ? at(session->outputs.tensors, index) : nullptr;
}

treadle_status treadle_run(treadle_session* session, const treadle_tensor* feeds, size_t feed_count,
                           const char* const* outputs, size_t output_count,
                           treadle_results** results) {
  return status_of([&] {
    *given(results, "the place for the results") = nullptr;
    std::vector<Feed> fed;
    fed.reserve(feed_count);
    std::ranges::transform(given(feeds, feed_count, "the feeds"), std::back_inserter(fed), feed_of);
    auto made = std::make_unique<treadle_results>();
    for (const char* name : given(outputs, output_count, "the outputs")) {
      made->names.emplace_back(given(name, "an output's name"));
    }
    made->owners = given(session, "the session")->session.run(fed, made->names);
    if (output_count == 0) {
      for (const Port& port : session->session.outputs()) made->names.push_back(port.name);
    }
    for (auto name = made->names.begin(); const Tensor& tensor : made->owners) {
      made->tensors.push_back({(name++)->c_str(), number_of(tensor.dtype()),
                               static_cast<std::int32_t>(tensor.shape().size()),
                               tensor.shape().data(), tensor.data(),
                               tensor.device() == "cpu" ? nullptr : tensor.device().c_str()});
    }
    *results = made.release();
  });
}

const treadle_tensor* treadle_result(const treadle_results* results, size_t index) {
  return results != nullptr ? at(results->tensors, index) : nullptr;
}

void treadle_release(treadle_results* results) { delete results; }

void treadle_set_interruption(int (*wanted)(void*), void* context) {
  interruption = {wanted, context};
}
