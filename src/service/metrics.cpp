#include "service/metrics.h"

#include <fmt/format.h>

namespace linocut::service {

void Metrics::count_response(int status) {
  const std::lock_guard lock(mutex_);
  ++responses_[status];
}

void Metrics::count_image() {
  const std::lock_guard lock(mutex_);
  ++images_;
}

void Metrics::count_job(const char* outcome, double seconds, double busy_seconds) {
  const std::lock_guard lock(mutex_);
  ++jobs_[outcome];
  job_seconds_ += seconds;
  busy_seconds_ += busy_seconds;
  for (size_t i = 0; i < kBucketSeconds.size(); ++i)
    jobs_within_[i] += seconds <= kBucketSeconds[i] ? 1 : 0;
}

void Metrics::set_peak_bytes(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  peak_bytes_ = bytes;
}

std::string Metrics::text(size_t waiting, bool drawing) const {
  const std::lock_guard lock(mutex_);
  std::string text;
  const auto describe = [&](const char* name, const char* type, const char* help) {
    text += fmt::format("# HELP linocut_{0} {2}\n# TYPE linocut_{0} {1}\n", name, type, help);
  };
  const auto single = [&](const char* name, const char* type, const char* help, auto value) {
    describe(name, type, help);
    text += fmt::format("linocut_{} {}\n", name, value);
  };
  single("images_total", "counter", "Images drawn.", images_);
  single("busy_seconds_total", "counter", "Time spent on jobs that have ended.", busy_seconds_);
  single("jobs_waiting", "gauge", "Jobs in the queue.", waiting);
  single("jobs_running", "gauge", "Jobs being drawn.", drawing ? 1 : 0);
  single("peak_memory_bytes", "gauge", "The most device memory in use at once.", peak_bytes_);
  describe("responses_total", "counter", "Answers to requests for images.");
  for (const auto& [status, count] : responses_)
    text += fmt::format("linocut_responses_total{{status=\"{}\"}} {}\n", status, count);
  describe("jobs_total", "counter", "Accepted requests that have ended.");
  int64_t jobs = 0;
  for (const auto& [outcome, count] : jobs_) {
    text += fmt::format("linocut_jobs_total{{outcome=\"{}\"}} {}\n", outcome, count);
    jobs += count;
  }
  describe("job_seconds", "histogram", "From joining the queue to the last image.");
  for (size_t i = 0; i < kBucketSeconds.size(); ++i)
    text += fmt::format("linocut_job_seconds_bucket{{le=\"{}\"}} {}\n", kBucketSeconds[i],
                        jobs_within_[i]);
  return text + fmt::format(
                    "linocut_job_seconds_bucket{{le=\"+Inf\"}} {0}\nlinocut_job_seconds_count {0}\n"
                    "linocut_job_seconds_sum {1}\n",
                    jobs, job_seconds_);
}

}  // namespace linocut::service
