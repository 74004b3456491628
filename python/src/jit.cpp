#include "treadle/flat/jit.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <unordered_map>

#include "arrays.h"
#include "base/text.h"
#include "tree.h"

namespace treadle::python {
namespace {

using Kind = TreeDef::Kind;

/// A function keeps code for this many ways to nest its arguments, or values of its static ones.
constexpr std::size_t kMostStructures = 2048;

/// Some of a function's parameters, by their positions and their names.
struct Parameters {
  std::vector<Py_ssize_t> positions;
  nb::object names;

  bool has(Py_ssize_t position, Py_ssize_t count) const {
    return std::ranges::any_of(
        positions, [&](auto own) { return own == position || own == position - count; });
  }
  bool has(nb::handle name) const { return PySequence_Contains(names.ptr(), name.ptr()) == 1; }
};

/// One call's `(args, kwargs)`, taken apart.
struct Arguments {
  TreeDef structure;
  Objects leaves;
  std::vector<int> donated;

  void add(nb::handle value, bool is_static, bool donate) {
    if (is_static)
      return structure.add({Kind::fixed, 0, nb::borrow(value.type()), nb::borrow(value)});
    auto position = static_cast<int>(leaves.size());
    structure.add(value, leaves);
    while (donate && position < std::ssize(leaves)) donated.push_back(position++);
  }

  Arrays arrays() const {
    Arrays all;
    all.reserve(leaves.size());
    for (const nb::object& leaf : leaves) {
      std::optional<Array> array = find_array(leaf);
      if (!array) {
        throw nb::type_error(
            cat("jit takes arrays, numbers and trees of them, but an argument holds a ",
                nb::inst_name(leaf).c_str(), ". Name it in static_argnums or ",
                "static_argnames, or register its class with tree_util")
                .c_str());
      }
      all.push_back(std::move(*array));
    }
    return all;
  }
};

nb::object rebuild(const TreeDef& structure, const Arrays& arrays) {
  Objects leaves;
  leaves.reserve(arrays.size());
  for (const Array& array : arrays) leaves.push_back(from_array(array));
  return structure.unflatten(leaves);
}

/// Traces the function that `self` wraps.
flat::Jit::Outcome trace(nb::handle self, const TreeDef& structure, const Arrays& arrays) {
  const nb::object arguments = rebuild(structure, arrays);
  const nb::object result = self.attr("__wrapped__")(*arguments[0], **arguments[1]);
  TreeDef nesting;
  Objects leaves;
  nesting.add(result, leaves);
  flat::Jit::Outcome outcome;
  for (const nb::object& leaf : leaves) outcome.arrays.push_back(to_array(leaf));
  for (const TreeDef::Node& node : nesting.nodes()) {
    // The data is kept for later calls. Its text takes the value of each symbolic size in it.
    if (node.kind == Kind::registered) nb::repr(node.data);
  }
  const nb::object held = nb::cast(std::move(nesting));
  outcome.structure = {share(held), nb::inst_ptr<TreeDef>(held)};
  return outcome;
}

/// The base of treadle.jit's result: it finds the code for a call. The GIL guards it.
class Dispatcher {
 public:
  Dispatcher(Parameters fixed, Parameters donated, JitOptions options)
      : static_(std::move(fixed)), donated_(std::move(donated)), options_(std::move(options)) {}

  /// Gives `work` the code, the function to trace and the arrays.
  template <class Work>
  auto dispatch(nb::handle self, const nb::tuple& args, const nb::dict& kwargs, const Work& work) {
    Arguments arguments = take_apart(args, kwargs);
    const Arrays arrays = arguments.arrays();
    const std::shared_ptr<Entry> entry = find(std::move(arguments));
    const flat::Jit::Function f = [self, &structure = entry->structure](const Arrays& inputs) {
      return trace(self, structure, inputs);
    };
    return work(entry->jit, f, arrays);
  }

  int compilations() const {
    int count = 0;
    for (const auto& [hash, first] : entries_) {
      for (const Entry* entry = first.get(); entry != nullptr; entry = entry->next.get()) {
        count += entry->jit.compilations();
      }
    }
    return count;
  }

  void clear() {
    decltype(entries_) dropped;
    dropped.swap(entries_);
    count_ = 0;
  }

 private:
  struct Entry {
    Entry(TreeDef structure, JitOptions options, std::shared_ptr<Entry> next)
        : structure(std::move(structure)), jit(std::move(options)), next(std::move(next)) {}

    TreeDef structure;
    flat::Jit jit;
    std::shared_ptr<Entry> next;  ///< Of the same hash.
  };

  Arguments take_apart(const nb::tuple& args, const nb::dict& kwargs) const {
    Arguments arguments;
    const auto count = static_cast<Py_ssize_t>(args.size());
    arguments.structure.add({Kind::tuple, 2});
    arguments.structure.add({Kind::tuple, args.size()});
    for (Py_ssize_t i = 0; i < count; ++i) {
      arguments.add(PyTuple_GetItem(args.ptr(), i), static_.has(i, count), donated_.has(i, count));
    }
    if (kwargs.empty()) {
      arguments.structure.add({Kind::dict});
      return arguments;
    }
    nb::list names = kwargs.keys();
    names.sort();
    arguments.structure.add({Kind::dict, names.size(), {}, names});
    for (const nb::handle name : names) {
      arguments.add(nb::object(kwargs[name]), static_.has(name), donated_.has(name));
    }
    return arguments;
  }

  std::shared_ptr<Entry> find(Arguments&& arguments) {
    const std::uint64_t hash = hash_of(arguments.structure);
    const auto known = entries_.find(hash);
    // A comparison may run Python, and so let another thread change the table.
    auto entry = known != entries_.end() ? known->second : nullptr;
    while (entry && entry->structure != arguments.structure) entry = entry->next;
    if (entry) return entry;
    if (++count_ > kMostStructures) clear();
    JitOptions options = options_;
    options.donate = std::move(arguments.donated);
    std::shared_ptr<Entry>& first = entries_[hash];
    return first = std::make_shared<Entry>(std::move(arguments.structure), options, first);
  }

  static std::uint64_t hash_of(const TreeDef& structure) {
    try {
      return structure.hash();
    } catch (nb::python_error& error) {
      nb::raise_from(error, PyExc_ValueError,
                     "a static argument of jit must be hashable: use a tuple for a list, and do "
                     "not make an array static");
    }
  }

  Parameters static_;
  Parameters donated_;
  JitOptions options_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Entry>> entries_;
  std::size_t count_ = 0;
};

nb::object call(nb::pointer_and_handle<Dispatcher> self, const nb::args& args,
                const nb::kwargs& kwargs) {
  return self.p->dispatch(
      self.h, args, kwargs, [](flat::Jit& jit, const auto& f, const Arrays& in) {
        const flat::Jit::Outcome outcome = jit.call(f, in);
        return rebuild(*static_cast<const TreeDef*>(outcome.structure.get()), outcome.arrays);
      });
}

template <Plan (flat::Jit::*Describe)(const flat::Jit::Function&, const Arrays&)>
Plan plan(nb::pointer_and_handle<Dispatcher> self, const nb::args& args, const nb::kwargs& kwargs) {
  return self.p->dispatch(
      self.h, args, kwargs,
      [](flat::Jit& jit, const auto& f, const Arrays& in) { return (jit.*Describe)(f, in); });
}

}  // namespace

void bind_jit(nb::module_& module) {
  module.def("describe_plan", [](const Plan& plan) { return to_string(plan); });
  using Positions = std::vector<Py_ssize_t>;
  nb::class_<Dispatcher>(module, "Dispatcher")
      .def("__init__",
           [](Dispatcher* self, Positions static_positions, nb::object static_names,
              Positions donated_positions, nb::object donated_names, std::string device,
              const std::string& precision, bool symbolic, bool tune) {
             new (self)
                 Dispatcher({std::move(static_positions), std::move(static_names)},
                            {std::move(donated_positions), std::move(donated_names)},
                            {{}, std::move(device), parse_precision(precision), symbolic, tune});
           })
      .def("__call__", call)
      .def("plan", plan<&flat::Jit::plan>,
           "How a call with these arguments would run. It compiles, but runs nothing.")
      .def("profile", plan<&flat::Jit::profile>,
           "The plan, with the time of each step. Donated arguments stay as they are.")
      .def_prop_ro("compilations", &Dispatcher::compilations, "How many programs it holds.")
      .def("clear_cache", &Dispatcher::clear);
}

}  // namespace treadle::python
