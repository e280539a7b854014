// Residence that wait in pinned memory, on a device that copies as early as it may.
#include <gtest/gtest.h>

#include <deque>
#include <mutex>
#include <numeric>

#include "checkpoint/checksums.h"
#include "generate/render.h"
#include "hash/digest.h"
#include "linocut/error.h"
#include "ops/workspace.h"
#include "runtime/device.h"
#include "runtime/residence.h"

namespace linocut {
namespace {

// The CPU, putting off all work until something has to wait for it. A copy waits for the work that
// came before the `lead`-th copy before it.
class LazyDevice final : public Backend {
 public:
  explicit LazyDevice(size_t lead) : lead_(lead) {}

  int copies = 0;

  DeviceInfo info() const override { return {"lazy"}; }
  int64_t free_bytes() const override { return 8'000'000'000; }
  int64_t peak_bytes() const override { return 0; }
  std::shared_ptr<std::byte> allocate(int64_t bytes) override { return cpu_->allocate(bytes); }
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override { return allocate(bytes); }

  void copy_ahead(std::byte* to, const std::byte* from, int64_t bytes) override {
    pending_.emplace_back();
    while (pending_.size() > lead_ + 1) run_oldest();
    cpu_->copy_ahead(to, from, bytes);
    ++copies;
  }
  void upload(const Tensor& to, const HostAccess& fill) override {
    synchronize();
    fill(to);
  }
  void download(const Tensor& from, const HostAccess& read) override { upload(from, read); }
  void run(const Op& op) override { pending_.back().push_back(op); }
  void synchronize() override {
    const std::lock_guard lock(mutex_);
    while (!pending_.empty()) run_oldest();
    pending_.emplace_back();
  }
  void stamp() override {}
  std::vector<double> take_stamps() override { return {}; }

 private:
  void run_oldest() {
    for (const Op& op : pending_.front()) cpu_->run(op);
    pending_.pop_front();
  }

  std::unique_ptr<Backend> cpu_ = open_backend("cpu");
  size_t lead_;
  std::mutex mutex_;
  std::deque<std::vector<Op>> pending_{1};  // from one copy to the next
};

// A card if there is one, on a system that pins no large block.
class WithoutPinning final : public Backend {
 public:
  int refusals = 0;

  Backend& real() const { return *real_; }
  DeviceInfo info() const override { return real_->info(); }
  int64_t free_bytes() const override { return real_->free_bytes(); }
  int64_t peak_bytes() const override { return 0; }
  std::shared_ptr<std::byte> allocate(int64_t bytes) override { return real_->allocate(bytes); }
  std::shared_ptr<std::byte> allocate_pinned(int64_t) override {
    ++refusals;
    throw Error("cannot pin");
  }
  void copy_ahead(std::byte* to, const std::byte* from, int64_t bytes) override {
    real_->copy_ahead(to, from, bytes);
  }
  void upload(const Tensor& to, const HostAccess& fill) override { real_->upload(to, fill); }
  void download(const Tensor& from, const HostAccess& read) override {
    real_->download(from, read);
  }
  void run(const Op& op) override { real_->run(op); }
  void synchronize() override { real_->synchronize(); }
  void stamp() override {}
  std::vector<double> take_stamps() override { return {}; }

 private:
  Observer silent_;
  Device device_{{}, std::launch::deferred, silent_};
  Backend* real_ = &device_.backend();
};

// With this share of the way from the smallest placement to the whole model.
std::vector<uint8_t> draw(Backend& backend, double share) {
  Observer silent;
  OpenModel model({"demo"}, silent);
  model.bind();
  const int64_t least = place(model.components(), 0, Home::kPinned).device_bytes;
  const int64_t room = least + share * (model.weight_bytes() - least);
  Residence weights(place(model.components(), room, Home::kPinned), backend);
  EXPECT_LE(weights.placement().device_bytes, room);
  for (const BoundComponent& component : model.components())
    weights.load(component.all(), "", silent);
  const Job job = make_job(model, {.prompt = "a red circle", .steps = 2}, silent);
  Rendering result;
  const Work work = [&](Context& context) {
    Encodings empty;
    result = render(context, model.model(), job, empty);
  };
  Workspace(backend, silent).run(work, working_bytes(work), &weights);
  return result.image.pixels;
}

TEST(Streaming, ChangesNoPixelWhenCopiesComeAsEarlyAsTheyMay) {
  const auto resident = draw(*open_backend("cpu"), 1);
  int fewer_copies = 0;
  for (const double share : {0.9, 0.5, 0.0}) {
    LazyDevice device(Backend::kSlots - 1);
    EXPECT_EQ(draw(device, share), resident) << share;
    EXPECT_GT(device.copies, fewer_copies);
    fewer_copies = device.copies;
  }
}

TEST(Streaming, ACopyThatComesEarlierStillIsNoticed) {
  const auto resident = draw(*open_backend("cpu"), 1);
  LazyDevice too_eager(Backend::kSlots);
  try {
    EXPECT_NE(draw(too_eager, 0), resident);
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("not finite"), std::string::npos);
  }
}

TEST(Streaming, GoesOnWhereMemoryCannotBePinned) {
  WithoutPinning device;
  EXPECT_EQ(draw(device, 0), draw(device.real(), 1));
  EXPECT_GT(device.refusals, 0);
}

TEST(Streaming, LeavesRoomForADisplayOutsideTheLimit) {
  const LazyDevice card(0);
  EXPECT_GT(card.free_bytes() - room_on(card, {}), 700'000'000);
  EXPECT_LT(4'000'000'000 - room_on(card, 4'000'000'000), 140'000'000);
}

TEST(Streaming, AReadThatWasCancelledDoesNotSpoilTheChecksum) {
  const Shape shape{8, 4};
  std::vector<float> values(32);
  std::iota(values.begin(), values.end(), 0);
  const uint64_t sum = RowChecksum(shape, DType::kF32).of(0, std::as_bytes(std::span(values)));
  for (const bool damaged : {false, true}) {
    const StoredTensor tensor =
        checked_while_read(in_memory("a file", shape, values), "w", to_hex(sum + damaged));
    const auto read_rows = [&](int first, int count) {
      std::vector<float> rows(4 * count);
      tensor.read_floats(4 * first, rows);
    };
    read_rows(0, 3);
    read_rows(2, 6);
    if (damaged) {
      EXPECT_THROW(read_rows(0, 2), Error);
    } else {
      EXPECT_NO_THROW(read_rows(0, 2));
    }
  }
}

}  // namespace
}  // namespace linocut
