#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "core/stopwatch.h"
#include "pipeline/pictures.h"
#include "service/http.h"
#include "service/metrics.h"

namespace linocut::service {

// A picture, or a preview of the next one.
struct Delivery : Picture {
  std::optional<int> preview_index;
};

// What has become of a job.
struct News {
  int jobs_ahead = 0;
  int64_t steps_done = 0;  // over all its images
  int64_t steps = 0;
  std::vector<Delivery> pictures;  // since the last time
  std::vector<std::string> notes;
  bool ended = false;
  std::optional<Refusal> failure;
};

// Owns the pipeline, and draws one job after another on a thread that does nothing else.
class Queue final : private Observer {
  struct Job;

 public:
  // A job lasts as long as its ticket, which must not outlive the queue.
  class Ticket {
   public:
    // With up to so many previews of each image.
    Ticket(Queue& queue, const Series& series, int previews);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Returns once there is something new, or after a moment without.
    News wait();

   private:
    Queue& queue_;
    std::shared_ptr<Job> job_;
  };

  // `log` follows the loading, and later gets what clients must not see.
  Queue(const PipelineOptions& options, int capacity, Metrics& metrics, Observer& log);
  ~Queue() override;

  // Once there are tickets, only settle() may be called on it.
  Pipeline& pipeline() { return pipeline_; }
  size_t waiting() const;
  bool is_drawing() const;
  // Why it takes no more jobs: it was closed, the device is lost, or the model has changed.
  std::optional<Refusal> refusal() const;
  bool has_lost_device() const { return device_lost_; }
  // Refuses new jobs, and returns when the rest have ended.
  void close();

 private:
  void progress(std::string_view stage, int64_t done, int64_t total) override;
  void notice(std::string_view message) override;
  bool cancelled() const override;
  bool wants_previews() const override;
  void preview(const Image& image, int step, int steps) override;

  void work();
  void draw(Job& job);
  void tell(const std::function<void(News&)>& change);

  size_t capacity_;
  Metrics& metrics_;
  Observer& log_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::shared_ptr<Job> current_;
  std::optional<Refusal> refusal_;
  std::atomic<bool> device_lost_ = false;
  Pipeline pipeline_;
  std::jthread worker_;
};

}  // namespace linocut::service
