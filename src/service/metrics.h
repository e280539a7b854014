#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace linocut::service {

// Safe for many threads.
class Metrics {
 public:
  void count_response(int status);
  void count_image();
  // `seconds` runs from when the job joined the queue, and `busy_seconds` from when it left it.
  void count_job(const char* outcome, double seconds, double busy_seconds);
  void set_peak_bytes(int64_t bytes);

  // In Prometheus's text format.
  std::string text(size_t waiting, bool drawing) const;

 private:
  static constexpr std::array kBucketSeconds{0.1, 0.25, 0.5,  1.0,  2.5,
                                             5.0, 10.0, 30.0, 60.0, 300.0};

  mutable std::mutex mutex_;
  std::map<int, int64_t> responses_;
  std::map<std::string, int64_t> jobs_{{"cancelled", 0}, {"done", 0}, {"failed", 0}};
  std::array<int64_t, kBucketSeconds.size()> jobs_within_{};
  double job_seconds_ = 0;
  double busy_seconds_ = 0;
  int64_t images_ = 0;
  int64_t peak_bytes_ = 0;
};

}  // namespace linocut::service
