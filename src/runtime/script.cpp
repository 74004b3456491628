#include "runtime/script.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <utility>

#include "distributed/transfer.h"
#include "runtime/round_trip.h"
#include "treadle/host_function.h"
#include "treadle/interruption.h"

namespace treadle {

class Script::Part {
 public:
  virtual ~Part() = default;
  /// Without `wait`, its last kernels may still be running when it returns.
  virtual void play(const Run& run, bool wait) = 0;
  /// Whether it starts on the host, so that all earlier kernels must have ended.
  virtual bool starts_on_host() const { return true; }
};

namespace {

using Part = Script::Part;
using Parts = std::vector<std::unique_ptr<Part>>;

std::byte* locate(const Run& run, const Address& address) {
  return static_cast<std::byte*>(run.slots[address.slot]) + address.offset;
}

/// For a step of the host's, which ends now.
void count_time(const Run& run, int step, std::chrono::steady_clock::time_point start) {
  if (run.times.empty()) return;
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
  run.times[step] = run.times[step] + StepTime{spent.count(), 1};
}

/// Does the rounds of a loop in batches, between which the device is idle and the run can be
/// interrupted. It learns how many take long enough that the wait costs nothing.
class Pacer {
 public:
  /// `play(rounds, wait)` does some of them.
  template <class Play>
  void repeat(std::int64_t rounds, bool wait, const Play& play) {
    using Clock = std::chrono::steady_clock;
    while (rounds > batch_ && Interruption::is_possible()) {
      const Clock::time_point start = Clock::now();
      play(batch_, /*wait=*/true);
      rounds -= batch_;
      if (Clock::now() - start < std::chrono::milliseconds(10)) batch_ *= 4;
      Interruption::check();
    }
    play(rounds, wait);
  }

 private:
  std::int64_t batch_ = 1;
};

std::int32_t read_predicate(const Run& run, const Address& address) {
  run.check();
  Interruption::check();
  std::int32_t value = 0;
  std::memcpy(&value, locate(run, address), sizeof value);
  return value;
}

class Segment final : public Part {
 public:
  Segment(std::unique_ptr<Recording> recording, std::vector<int> steps, std::int64_t times)
      : recording_(std::move(recording)), steps_(std::move(steps)), times_(times) {}

  void play(const Run& run, bool wait) override {
    const auto submit = [&](std::int64_t times, bool waits) {
      const std::int64_t queued = waits ? times - 1 : times;
      if (queued > 0) recording_->submit(run.slots, queued);
      if (waits) recording_->run(run.slots);
    };
    if (run.times.empty()) return pacer_.repeat(times_, wait, submit);
    pacer_.repeat(times_ - 1, /*wait=*/false, submit);
    const std::vector<double> seconds = recording_->profile(run.slots);
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      StepTime& time = run.times[steps_[i]];
      time = time + StepTime{seconds[i] * static_cast<double>(times_), times_};
    }
  }
  bool starts_on_host() const override { return false; }

 private:
  std::unique_ptr<Recording> recording_;
  std::vector<int> steps_;  ///< By command.
  std::int64_t times_;
  Pacer pacer_;
};

/// A place at which a long row of kernels can be interrupted.
class Pause final : public Part {
 public:
  void play(const Run& /*run*/, bool /*wait*/) override { Interruption::check(); }
};

/// Parts one after another, a number of times over.
class Sequence final : public Part {
 public:
  Sequence(Parts parts, std::int64_t times) : parts_(std::move(parts)), times_(times) {}

  void play(const Run& run, bool wait) override {
    if (parts_.empty()) return;
    pacer_.repeat(times_, wait, [&](std::int64_t times, bool waits) {
      for (std::int64_t left = times; left > 0; --left) {
        for (std::size_t i = 1; i < parts_.size(); ++i) {
          parts_[i - 1]->play(run, parts_[i]->starts_on_host());
        }
        parts_.back()->play(run, left > 1 ? starts_on_host() : waits);
      }
    });
  }
  bool starts_on_host() const override { return parts_.empty() || parts_[0]->starts_on_host(); }

 private:
  Parts parts_;
  std::int64_t times_;
  Pacer pacer_;
};

class While final : public Part {
 public:
  While(Address predicate, std::unique_ptr<Part> body)
      : predicate_(predicate), body_(std::move(body)) {}

  void play(const Run& run, bool /*wait*/) override {
    while (read_predicate(run, predicate_) != 0) body_->play(run, /*wait=*/true);
  }

 private:
  Address predicate_;
  std::unique_ptr<Part> body_;
};

class Branch final : public Part {
 public:
  Branch(Address selector, Parts arms) : selector_(selector), arms_(std::move(arms)) {}

  void play(const Run& run, bool wait) override {
    const int last = static_cast<int>(arms_.size()) - 1;
    arms_[std::clamp(read_predicate(run, selector_), 0, last)]->play(run, wait);
  }

 private:
  Address selector_;
  Parts arms_;
};

class HostCall : public Part {
 public:
  HostCall(const Executable& executable, int step, RoundTrip trip,
           std::span<const Address> addresses)
      : device_(*executable.device),
        call_(std::get<Program::Host>(executable.program.steps[step].control)),
        step_(step),
        trip_(std::move(trip)) {
    for (const RoundTrip::Tensor& tensor : trip_.tensors) {
      tensors_.push_back({tensor.dtype, tensor.shape});
      places_.push_back(addresses[tensor.buffer]);
      places_.back().offset += tensor.offset;
    }
  }

  void play(const Run& run, bool /*wait*/) override {
    run.check();
    Interruption::check();
    const auto start = std::chrono::steady_clock::now();
    locate_tensors(run, /*in_place=*/device_.shares_memory());
    for (const auto [first, bytes] : trip_.downloads) {
      device_.download({staged(first), static_cast<std::size_t>(bytes)},
                       run.slots[places_[first].slot], places_[first].offset);
    }
    call();
    for (const auto [first, bytes] : trip_.uploads) {
      device_.upload(run.slots[places_[first].slot], places_[first].offset,
                     {staged(first), static_cast<std::size_t>(bytes)});
    }
    count_time(run, step_, start);
  }

 protected:
  virtual void call() { call_.function->call(inputs(), outputs()); }

  void locate_tensors(const Run& run, bool in_place) {
    for (std::size_t i = 0; i < tensors_.size(); ++i) {
      tensors_[i].data = in_place ? locate(run, places_[i]) : run.staging + trip_.tensors[i].staged;
    }
  }
  HostTensors inputs() const { return HostTensors(tensors_).first(call_.inputs); }
  HostTensors outputs() const { return HostTensors(tensors_).subspan(call_.inputs); }

  Device& device_;

 private:
  std::byte* staged(int tensor) const { return static_cast<std::byte*>(tensors_[tensor].data); }

  const Program::Host& call_;
  int step_;
  RoundTrip trip_;
  std::vector<HostTensor> tensors_;
  std::vector<Address> places_;
};

/// Begins an exchange between ranks. By a link it is only queued on the device. By MPI it is a host
/// call, which on a CPU goes on beside the kernels that follow.
class ExchangeStart final : public HostCall {
 public:
  template <class... Arguments>
  ExchangeStart(const Exchange& exchange, bool overlaps, Arguments&&... arguments)
      : HostCall(std::forward<Arguments>(arguments)...),
        transfer_(device_, exchange, inputs(), outputs()),
        overlaps_(overlaps) {}

  void play(const Run& run, bool wait) override {
    transfer_.prepare();
    if (starts_on_host()) return HostCall::play(run, wait);
    locate_tensors(run, /*in_place=*/true);
    call();
    if (wait) device_.synchronize();
  }
  bool starts_on_host() const override { return !transfer_.is_linked(); }

  void finish(bool wait) {
    transfer_.finish();
    if (wait && !starts_on_host()) device_.synchronize();
  }

 private:
  void call() override { transfer_.start(overlaps_); }

  Transfer transfer_;
  bool overlaps_;
};

class ExchangeEnd final : public Part {
 public:
  ExchangeEnd(ExchangeStart& start, int step) : start_(start), step_(step) {}

  void play(const Run& run, bool wait) override {
    const auto start = std::chrono::steady_clock::now();
    start_.finish(wait || !run.times.empty());
    count_time(run, step_, start);
  }
  bool starts_on_host() const override { return start_.starts_on_host(); }

 private:
  ExchangeStart& start_;
  int step_;
};

/// A whole script with exchanges. If it fails, those under way end before their memory can go.
class Exchanging final : public Part {
 public:
  Exchanging(std::unique_ptr<Part> whole, std::vector<ExchangeStart*> exchanges)
      : whole_(std::move(whole)), exchanges_(std::move(exchanges)) {}

  void play(const Run& run, bool wait) override {
    try {
      whole_->play(run, wait);
    } catch (...) {
      for (ExchangeStart* exchange : exchanges_) {
        try {
          exchange->finish(/*wait=*/false);
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is the cause.
        }
      }
      throw;
    }
  }

 private:
  std::unique_ptr<Part> whole_;
  std::vector<ExchangeStart*> exchanges_;
};

/// What all the writers of one script share.
struct Source {
  const Executable& executable;
  const ArenaPlan& plan;
  std::span<const Address> addresses;
  Bindings sizes;  ///< With the turn of each loop around the step in hand.
  std::int64_t staging_bytes = 0;
  std::vector<ExchangeStart*> exchanges;
  std::map<std::int64_t, ExchangeStart*> latest_exchanges;  ///< By step.
};

/// Turns steps into parts, and gathers the launches that follow one another into one segment.
class Writer {
 public:
  explicit Writer(Source& source) : source_(source), program_(source.executable.program) {}

  Writer& add(int first, int count) {
    for (int number = first; number < first + count;) {
      const Program::Step& step = program_.steps[number];
      std::visit([&](const auto& control) { add(number, control); }, step.control);
      number += 1 + step.governed();
    }
    return *this;
  }

  std::unique_ptr<Part> finish(std::int64_t times = 1) {
    if (parts_.empty() && !commands_.empty()) return segment(times);
    flush();
    return std::make_unique<Sequence>(std::move(parts_), times);
  }

 private:
  /// Kernels of about this many operations take some tens of milliseconds.
  double work_between_pauses() const {
    const Target& target = source_.executable.device->target();
    return (target.is_gpu() ? 2e11 : 4e9) * target.cores;
  }

  std::unique_ptr<Part> segment(std::int64_t times) {
    work_ = 0;
    return std::make_unique<Segment>(
        source_.executable.device->record(std::exchange(commands_, {})), std::exchange(steps_, {}),
        times);
  }
  void flush() {
    if (!commands_.empty()) parts_.push_back(segment(1));
  }
  void append(std::unique_ptr<Part> part) {
    flush();
    parts_.push_back(std::move(part));
  }
  Address predicate_of(int number) const {
    return source_.addresses[program_.steps[number].buffers.front()];
  }

  void add(int number, std::monostate /*launch*/) {
    const Program::Step& step = program_.steps[number];
    const Bindings& sizes = source_.sizes;
    if (work_ > work_between_pauses()) append(std::make_unique<Pause>());
    constexpr double kOperationsPerByte = 16;
    work_ += static_cast<double>(step.flops.evaluate(sizes)) +
             static_cast<double>(step.bytes.evaluate(sizes)) * kOperationsPerByte;
    Command command{.workgroups = step.workgroups.evaluate(sizes),
                    .scalars = evaluate(step.scalars, sizes),
                    .library = step.library};
    if (!step.library) {
      const CompiledKernel& kernel = *source_.executable.kernels[step.kernel];
      command.kernel = kernel.loaded.get();
      command.threads = kernel.threads;
      command.workgroup_bytes = kernel.workgroup_bytes;
      command.cooperative = kernel.cooperative;
    }
    command.buffers.reserve(step.buffers.size());
    for (const int buffer : step.buffers) command.buffers.push_back(source_.addresses[buffer]);
    for (std::size_t i = 0; i < step.offsets.size(); ++i) {
      const std::int64_t skipped = step.offsets[i].evaluate(sizes);
      command.buffers[i].offset += skipped;
      command.buffers[i].bytes -= skipped;
    }
    commands_.push_back(std::move(command));
    steps_.push_back(number);
  }

  void add(int number, const Program::Repeat& repeat) {
    const int body = repeat.steps - (repeat.counts ? 1 : 0);
    if (body == 0) return;
    const auto add_turns = [&](Writer& writer, std::int64_t turns) {
      for (std::int64_t turn = 0; turn < turns; ++turn) {
        source_.sizes[repeat.turn] = turn;
        writer.add(number + 1, body);
      }
      if (turns == repeat.stride) writer.add(number + 1 + body, repeat.steps - body);
    };
    const std::int64_t length = repeat.length.evaluate(source_.sizes);
    const std::int64_t rounds = length / repeat.stride;
    if (rounds == 1) add_turns(*this, repeat.stride);
    if (rounds > 1) {
      Writer round(source_);
      add_turns(round, repeat.stride);
      if (!round.commands_.empty() || !round.parts_.empty()) append(round.finish(rounds));
    }
    add_turns(*this, length % repeat.stride);
  }

  void add(int number, const Program::While& loop) {
    append(std::make_unique<While>(predicate_of(number),
                                   Writer(source_).add(number + 1, loop.steps).finish()));
  }

  void add(int number, const Program::Branch& branch) {
    Parts arms;
    int first = number + 1;
    for (const int steps : branch.arms) {
      arms.push_back(Writer(source_).add(first, steps).finish());
      first += steps;
    }
    append(std::make_unique<Branch>(predicate_of(number), std::move(arms)));
  }

  /// The step of the exchange that step `number` waits for, or -1.
  std::int64_t awaited_by(int number) const {
    const Program::Step& step = program_.steps[number];
    const bool waits = std::holds_alternative<Program::Host>(step.control) && !step.scalars.empty();
    return waits ? number - step.scalars[0].value() : -1;
  }

  void add(int number, const Program::Host& call) {
    if (const std::int64_t start = awaited_by(number); start >= 0) {
      return append(std::make_unique<ExchangeEnd>(*source_.latest_exchanges.at(start), number));
    }
    RoundTrip trip = plan_round_trip(source_.executable, number, source_.plan, source_.sizes);
    source_.staging_bytes = std::max(source_.staging_bytes, trip.staging_bytes);
    const Exchange* exchange = exchange_of(*call.function);
    if (exchange == nullptr) {
      return append(std::make_unique<HostCall>(source_.executable, number, std::move(trip),
                                               source_.addresses));
    }
    auto start = std::make_unique<ExchangeStart>(
        *exchange, /*overlaps=*/awaited_by(number + 1) != number, source_.executable, number,
        std::move(trip), source_.addresses);
    source_.latest_exchanges[number] = source_.exchanges.emplace_back(start.get());
    append(std::move(start));
  }

  Source& source_;
  const Program& program_;
  Parts parts_;
  std::vector<Command> commands_;
  std::vector<int> steps_;
  double work_ = 0;  ///< Of those commands.
};

}  // namespace

Script::Script(const Executable& executable, const Bindings& sizes, const ArenaPlan& plan,
               std::span<const Address> addresses) {
  Source source{executable, plan, addresses, sizes};
  root_ = Writer(source).add(0, static_cast<int>(executable.program.steps.size())).finish();
  staging_bytes_ = source.staging_bytes;
  if (source.exchanges.empty()) return;
  root_ = std::make_unique<Exchanging>(std::move(root_), std::move(source.exchanges));
}

Script::~Script() = default;

void Script::play(const Run& run, bool wait) { root_->play(run, wait); }

}  // namespace treadle
