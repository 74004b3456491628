#include "cuda/reservation.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace treadle::cuda {
namespace {

constexpr std::string_view kReserving = "reserving addresses";
constexpr std::string_view kCommitting = "committing memory";

class MappedPages final : public Reservation {
 public:
  MappedPages(CUcontext context, CUdevice device, std::size_t bytes)
      : context_(context),
        kind_{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
              .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}} {
    const Current current(context_);
    check(driver().cuMemGetAllocationGranularity(&page_, &kind_, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
          kReserving);
    mapped_.resize((bytes + page_ - 1) / page_);
    check(driver().cuMemAddressReserve(&start_, mapped_.size() * page_, 0, 0, 0), kReserving);
  }
  MappedPages(const MappedPages&) = delete;
  MappedPages& operator=(const MappedPages&) = delete;
  ~MappedPages() override {
    const Current current(context_);
    driver().cuStreamSynchronize(nullptr);  // Unmapping does not wait for kernels.
    for (const auto [address, bytes] : mappings_) driver().cuMemUnmap(address, bytes);
    driver().cuMemAddressFree(start_, mapped_.size() * page_);
  }

  void* data() const override { return std::bit_cast<void*>(start_); }

  void commit(std::int64_t offset, std::int64_t bytes) override {
    const auto index = [&](std::size_t byte) { return static_cast<std::ptrdiff_t>(byte / page_); };
    const auto end = mapped_.begin() + index(offset + bytes + page_ - 1);
    // Only the pages at either end can be shared with an earlier call.
    const auto first = std::find(mapped_.begin() + index(offset), end, false);
    const auto last = std::find(first, end, true);
    if (first == last) return;
    map(start_ + (first - mapped_.begin()) * page_, (last - first) * page_);
    std::fill(first, last, true);
  }

 private:
  void map(CUdeviceptr address, std::size_t bytes) {
    const Current current(context_);
    CUmemGenericAllocationHandle memory = 0;
    check(driver().cuMemCreate(&memory, bytes, &kind_, 0), kCommitting);
    const CUresult result = driver().cuMemMap(address, bytes, 0, memory, 0);
    driver().cuMemRelease(memory);  // It lasts while it is mapped.
    check(result, kCommitting);
    mappings_.emplace_back(address, bytes);
    const CUmemAccessDesc access{kind_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    check(driver().cuMemSetAccess(address, bytes, &access, 1), kCommitting);
    check(driver().cuMemsetD8(address, 0, bytes), kCommitting);
  }

  CUcontext context_;
  CUmemAllocationProp kind_;
  std::size_t page_ = 0;
  CUdeviceptr start_ = 0;
  std::vector<bool> mapped_;  ///< By page.
  std::vector<std::pair<CUdeviceptr, std::size_t>> mappings_;
};

}  // namespace

std::unique_ptr<Reservation> reserve_addresses(CUcontext context, CUdevice device,
                                               std::int64_t bytes) {
  return std::make_unique<MappedPages>(context, device, bytes);
}

}  // namespace treadle::cuda
