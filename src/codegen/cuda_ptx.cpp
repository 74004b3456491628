#include "codegen/cuda_ptx.h"

#include <algorithm>

#include "base/error.h"
#include "kernel/box.h"

namespace treadle::cuda {
namespace {

namespace box = kernel::box;
using kernel::Id;
using kernel::Op;

BoxMap map_of(const kernel::Kernel& kernel, const kernel::Instruction& copy) {
  const auto argument = [&](int number) {
    return kernel.buffer_count + static_cast<int>(kernel[copy.operands[number]].immediate);
  };
  return {.buffer = static_cast<int>(kernel.memories[copy.memory].position),
          .start = argument(box::start),
          .pitch = argument(box::pitch),
          .length = argument(box::length),
          .lines = argument(box::lines),
          .width = copy.picks[box::width],
          .height = copy.picks[box::height],
          .interleaved = copy.picks[box::interleaved]};
}

}  // namespace

std::vector<BoxMap> box_maps(const kernel::Kernel& kernel) {
  std::vector<BoxMap> maps;
  for (const kernel::Instruction& in : kernel.instructions) {
    if (in.op == Op::copy_box && std::ranges::count(maps, map_of(kernel, in)) == 0)
      maps.push_back(map_of(kernel, in));
  }
  return maps;
}

std::string define_box_maps(std::span<const BoxMap> maps) {
  if (maps.empty()) return "";
  std::vector<int> fields;
  for (const auto& [buffer, start, pitch, length, lines, width, height, interleaved] : maps)
    fields.insert(fields.end(), {buffer, start, pitch, length, lines, width, height, interleaved});
  return cat("struct __align__(64) Map { u64 words[16]; };\nextern \"C\" { __device__ int ",
             kBoxMaps, "[] = {", join(fields, ", "), "}; }\n");
}

std::string Operands::add(std::string_view constraint, const Expressions& values) {
  Expressions placeholders;
  for (const std::string& value : values) {
    placeholders.push_back(cat("%", outputs_.size() + inputs_.size()));
    (constraint.size() > 1 ? outputs_ : inputs_).push_back(cat('"', constraint, "\"(", value, ")"));
  }
  return values.size() == 1 ? placeholders[0] : cat("{", join(placeholders, ", "), "}");
}

std::string Operands::statement(std::string_view ptx, bool touches_memory) const {
  return cat("asm volatile(\"", ptx, "\" : ", join(outputs_, ", "), " : ", join(inputs_, ", "),
             touches_memory ? " : \"memory\");" : ");");
}

std::string Spelled::pointer(const Instruction& in, int lane) const {
  const Instruction& offset = kernel_[in.operands[0]];
  if (offset.type.lanes > 1) return cat("m", in.memory, " + ", operand(in, 0, lane));
  if (offset.op == Op::map && offset.fn() == Fn::add) {
    if (const Instruction& last = kernel_[offset.operands[1]]; last.op == Op::constant) {
      return cat("m", in.memory, " + ", operand(offset, 0), " + ", last.scalar().to_int() + lane);
    }
  }
  return cat("m", in.memory, " + ", operand(in, 0), " + ", lane);
}

std::string Spelled::guard(const Instruction& in, int lane) const {
  const std::string& mask = operand(in, 1, lane);
  return mask == "true" ? "" : cat("if (", mask, ") ");
}

std::string Spelled::special_effect(const Instruction& in) const {
  switch (in.op) {
    case Op::copy: return copy(in);
    case Op::copy_box: return copy_box(in);
    case Op::commit_copies: return ptx("cp.async.commit_group;");
    case Op::await_copies: return ptx(cat("cp.async.wait_group ", in.immediate, ";"));
    case Op::subgroup_product:
    case Op::quad_product: return product(in);
    case Op::publish: return ptx("fence.proxy.async.shared::cta;");
    case Op::begin_products: return holding_sums(in, "wgmma.fence.sync.aligned;");
    case Op::commit_products: return ptx("wgmma.commit_group.sync.aligned;");
    case Op::await_products:
      return holding_sums(in, cat("wgmma.wait_group.sync.aligned ", in.immediate, ";"));
    case Op::parts_barrier:
      return ptx(cat("barrier.cluster.arrive", in.immediate == 1 ? "" : ".relaxed",
                     ".aligned; barrier.cluster.wait.aligned;"));
    default: return message(in);
  }
}

std::string Spelled::message(const Instruction& in) const {
  Operands operands;
  const auto words = [&](std::initializer_list<int> numbers) {
    for (const int number : numbers) operands.add("r", {cat("(u32)", operand(in, number))});
  };
  switch (in.op) {
    case Op::announce:
      operands.add("l", {pointer(in, 0), operand(in, 2)});
      return guard(in, 0) + operands.statement(cat("st.", in.immediate == 1 ? "release" : "relaxed",
                                                   ".gpu.global.b64 [%0], %1;"));
    case Op::open_mailbox:
      words({0});
      return guard(in, 0) + operands.statement(
                                "mbarrier.init.shared::cta.b64 [%0], 1; "
                                "fence.mbarrier_init.release.cluster;");
    case Op::send: {
      words({0, 1, 2});
      const int lanes = type_of(in, 4).lanes;
      const std::string values = operands.add("f", values_[in.operands[4]]);
      return cat("if (", operand(in, 3), ") ",
                 operands.statement(
                     cat("{ .reg .b32 a, m; mapa.shared::cluster.u32 a, %0, %2; "
                         "mapa.shared::cluster.u32 m, %1, %2; "
                         "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes",
                         lanes > 1 ? cat(".v", lanes) : "", ".f32 [a], ", values, ", [m]; }")));
    }
    case Op::receive:
      words({0, 1, 2});
      return operands.statement(
          cat("{ .reg .pred p; setp.ne.u32 p, %1, 0; "
              "@p mbarrier.arrive.expect_tx.relaxed.cta.shared::cta.b64 _, [%0], ",
              in.immediate,
              "; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %2; @!p bra again; }"));
    default: bug("an instruction has no CUDA form");
  }
}

std::string Spelled::copy(const Instruction& in) const {
  const int bytes = in.type.lanes * byte_width(in.type.dtype);
  Operands operands;
  operands.add("r", {operand(in, 2)});
  operands.add("l", {pointer(in, 0)});
  const bool masked = !guard(in, 0).empty();
  if (masked) operands.add("r", {cat(operand(in, 1), " ? ", bytes, " : 0")});
  return operands.statement(cat("cp.async.", bytes == 16 ? "cg" : "ca",
                                ".shared.global [%0], [%1], ", bytes, masked ? ", %2;" : ";"));
}

std::string Spelled::copy_box(const Instruction& in) const {
  const std::vector<BoxMap> maps = box_maps(kernel_);
  const auto word = [&](int number) { return cat("(u32)", operand(in, number)); };
  Expressions place{word(box::position), word(box::line)};
  if (in.picks[box::interleaved] != 0)
    place = {place[0], "0", "0", "0", cat(place[1], " / ", box::kBand)};
  Operands operands;
  operands.add("r", {word(box::address), word(box::mailbox)});
  operands.add("l", {cat("&t", std::ranges::find(maps, map_of(kernel_, in)) - maps.begin())});
  const std::string coordinates = operands.add("r", place);
  return cat("if (", operand(in, box::mask), ") ",
             operands.statement(cat("cp.async.bulk.tensor.", place.size(),
                                    "d.shared::cluster.global.mbarrier::complete_tx::bytes "
                                    "[%0], [%2, ",
                                    coordinates, "], [%1];")));
}

Expressions Spelled::sums(const Instruction& in) const {
  Expressions lanes;
  for (const Id id : in.operands) {
    if (kernel_[id].op == Op::variable) std::ranges::copy(values_[id], std::back_inserter(lanes));
  }
  return lanes;
}

std::string_view Spelled::constraint_of_sums(const Instruction& in) const {
  return kernel_[in.operands.back()].type.dtype == DType::i32 ? "+r" : "+f";
}

std::string Spelled::holding_sums(const Instruction& in, std::string_view text) const {
  Operands operands;
  operands.add(constraint_of_sums(in), sums(in));
  return operands.statement(text);
}

std::string Spelled::product(const Instruction& in) const {
  const auto factors = static_cast<DType>(in.immediate);
  const bool bytes = is_integer(factors);
  const std::string_view type = factors == DType::f16 ? "f16" : "bf16";
  const Expressions lanes = sums(in);
  Operands operands;
  const std::string sum = operands.add(constraint_of_sums(in), lanes);
  const auto factor = [&](int number) {
    const Expressions& value = values_[in.operands[number]];
    const DType dtype = type_of(in, number).dtype;
    return dtype == DType::u64 ? operands.add("l", value)
                               : operands.add("r", to_words(value, dtype));
  };
  const std::string left = factor(0);
  const std::string_view depth = bytes ? "k32" : "k16";
  const std::string common =
      bytes ? cat(".s32.", is_signed(factors) ? 's' : 'u', "8.s8") : cat(".f32.", type, ".", type);
  const std::string registers = cat(" ", sum, ", ", left, ", ", factor(1), ", ");
  if (in.op == Op::subgroup_product) {
    return operands.statement(cat("mma.sync.aligned.m16n8", depth, ".row.col", common,
                                  bytes ? ".s32" : ".f32", registers, sum, ";"),
                              false);
  }
  const auto transposed = std::span(in.picks).last(type_of(in, 0).dtype == DType::u64 ? 2 : 1);
  return operands.statement(cat("wgmma.mma_async.sync.aligned.m64n", 2 * lanes.size(), depth,
                                common, registers,
                                bytes ? "1" : "1, 1, 1, " + join(transposed, ", "), ";"));
}

}  // namespace treadle::cuda
