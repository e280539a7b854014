#include "service/queue.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace linocut::service {

namespace {

using namespace std::chrono_literals;

// For every request after this error. The error's own words may name files.
std::optional<Refusal> lasting_refusal(const std::exception& error) {
  if (dynamic_cast<const ModelChanged*>(&error) != nullptr) {
    return Refusal(503, "model_changed",
                   "The model's files have changed since it was loaded. Start the server again.");
  }
  if (dynamic_cast<const Unrecoverable*>(&error) == nullptr) return {};
  return Refusal(503, "device_lost", "The card has failed. Start the server again.");
}

}  // namespace

struct Queue::Job {
  Series series;
  Stopwatch watch;
  int previews = 0;
  int image = 0;  // being drawn
  int previews_sent = 0;
  bool abandoned = false;
  bool has_news = true;
  News news;
  std::condition_variable told;
};

Queue::Ticket::Ticket(Queue& queue, const Series& series, int previews)
    : queue_(queue), job_(std::make_shared<Job>()) {
  job_->series = series;
  job_->previews = previews;
  const std::lock_guard lock(queue.mutex_);
  if (queue.refusal_) throw Refusal(*queue.refusal_);
  if (queue.waiting_.size() + (queue.current_ ? 1 : 0) > queue.capacity_)
    throw Refusal(429, "rate_limit_exceeded", "The queue is full. Try again in a moment.");
  queue.waiting_.push_back(job_);
  queue.changed_.notify_all();
}

Queue::Ticket::~Ticket() {
  const std::lock_guard lock(queue_.mutex_);
  job_->abandoned = true;
  if (std::erase(queue_.waiting_, job_) > 0)
    queue_.metrics_.count_job("cancelled", job_->watch.seconds(), 0);
  queue_.changed_.notify_all();
}

News Queue::Ticket::wait() {
  std::unique_lock lock(queue_.mutex_);
  job_->told.wait_for(lock, 20ms, [&] { return job_->has_news; });
  job_->has_news = false;
  std::vector<Delivery> pictures = std::exchange(job_->news.pictures, {});
  News news = job_->news;
  news.pictures = std::move(pictures);
  const auto place = std::ranges::find(queue_.waiting_, job_);
  if (place != queue_.waiting_.end())
    news.jobs_ahead = place - queue_.waiting_.begin() + (queue_.current_ ? 1 : 0);
  return news;
}

Queue::Queue(const PipelineOptions& options, int capacity, Metrics& metrics, Observer& log)
    : capacity_(capacity), metrics_(metrics), log_(log), pipeline_(options, *this), worker_([this] {
        work();
      }) {}

Queue::~Queue() { close(); }

size_t Queue::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_.size();
}

bool Queue::is_drawing() const {
  const std::lock_guard lock(mutex_);
  return current_ != nullptr;
}

std::optional<Refusal> Queue::refusal() const {
  const std::lock_guard lock(mutex_);
  return refusal_;
}

void Queue::close() {
  std::unique_lock lock(mutex_);
  if (!refusal_) refusal_.emplace(503, "stopping", "The server is stopping. Try again later.");
  changed_.notify_all();
  changed_.wait(lock, [&] { return waiting_.empty() && !current_; });
}

void Queue::tell(const std::function<void(News&)>& change) {
  const std::lock_guard lock(mutex_);
  change(current_->news);
  current_->has_news = true;
  current_->told.notify_one();
}

void Queue::progress(std::string_view stage, int64_t done, int64_t total) {
  if (!is_drawing()) return log_.progress(stage, done, total);
  if (stage != "denoise") return;
  tell([&](News& news) {
    news.steps_done = current_->image * total + done;
    news.steps = current_->series.count * total;
  });
}

void Queue::notice(std::string_view message) {
  if (!is_drawing()) return log_.notice(message);
  tell([&](News& news) {
    if (std::ranges::count(news.notes, message) == 0) news.notes.emplace_back(message);
  });
}

bool Queue::wants_previews() const { return is_drawing() && current_->previews > 0; }

// They cut the steps into equal runs.
void Queue::preview(const Image& image, int step, int steps) {
  Job& job = *current_;
  if (job.previews_sent == job.previews ||
      step * (job.previews + 1) < (job.previews_sent + 1) * steps)
    return;
  tell([&](News& news) { news.pictures.push_back({{{image}}, job.previews_sent++}); });
}

// A stop signal ends the loading, but not a job.
bool Queue::cancelled() const {
  const std::lock_guard lock(mutex_);
  return current_ ? current_->abandoned : log_.cancelled();
}

void Queue::draw(Job& job) {
  draw_series(job.series, pipeline_, [&](Picture picture) {
    ++job.image;
    job.previews_sent = 0;
    metrics_.count_image();
    tell([&](News& news) { news.pictures.push_back({std::move(picture)}); });
  });
  metrics_.set_peak_bytes(pipeline_.usage().peak_bytes);
}

void Queue::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return refusal_ || !waiting_.empty(); });
    if (waiting_.empty()) return;
    current_ = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();

    const Stopwatch busy;
    const char* outcome = "failed";
    std::optional<Refusal> failure;
    std::optional<Refusal> lasting;
    try {
      draw(*current_);
      outcome = "done";
    } catch (const Cancelled&) {
      outcome = "cancelled";
    } catch (const TooLarge& error) {
      failure.emplace(400, "too_large", error.what(), "size");
    } catch (const BadPicture& error) {
      failure.emplace(400, "invalid_image", error.what(), "image");
    } catch (const LacksPart& error) {
      log_.notice(error.what());
      failure.emplace(400, "no_image_input",
                      "The model's files have no part that reads such pictures. The server's log "
                      "says how to get it.",
                      "image");
    } catch (const std::exception& error) {
      log_.notice(fmt::format("a request failed: {}", error.what()));
      lasting = lasting_refusal(error);
      if (dynamic_cast<const DeviceLost*>(&error) != nullptr) device_lost_ = true;
      failure.emplace(500, "generation_failed",
                      "The image could not be drawn. The server's log says why.");
    }

    lock.lock();
    if (lasting) refusal_ = lasting;
    metrics_.count_job(outcome, current_->watch.seconds(), busy.seconds());
    current_->news.failure = failure;
    current_->news.ended = current_->has_news = true;
    std::exchange(current_, nullptr)->told.notify_one();
    changed_.notify_all();
  }
}

}  // namespace linocut::service
