#include <algorithm>

#include "rushlight/base/blocking.h"
#include "rushlight/runtime/accelerator.h"
#include "rushlight/runtime/graph.h"
#include "rushlight/runtime/stream.h"

namespace rushlight::runtime {

Event::~Event() {
  if (handle_ != nullptr) accelerator(stream_->device()).destroy_event(handle_);
}

void Event::record(Stream& stream) {
  if (stream_ != nullptr && stream_->device() != stream.device()) {
    fail("an event of {} cannot be recorded on a stream of {}", stream_->device(), stream.device());
  }
  Accelerator& device = accelerator(stream.device());
  if (handle_ == nullptr) handle_ = device.create_event(options_);
  stream_ = &stream;
  Graph* graph = stream.capture();
  const bool as_step = graph != nullptr && options_.external;
  device.record(handle_, stream.handle(), as_step);
  if (as_step) graph->keep(*this);
  captures_before_ = Graph::captures_begun();
  capture_ = graph != nullptr && !as_step ? graph->number() : 0;
}

void Event::hold(Stream& stream) const {
  if (handle_ == nullptr) return;
  const bool is_cuda = stream.device().is_cuda() && stream_->device().is_cuda();
  if (!is_cuda && stream.device() != stream_->device()) {
    refuse_if_capturing(stream, "waiting for an event of a plug-in");
    return wait();  // Neither driver knows the other's events.
  }
  Graph* waiting = stream.capture();
  const bool as_step = waiting != nullptr && options_.external;
  if (capture_ != 0) {
    Graph* source = stream_->capture();
    if (source == nullptr || source->number() != capture_) {
      fail("cannot wait for an event that was recorded in a CUDA graph capture that has ended");
    }
    source->join(stream);
  } else if (as_step) {
    waiting->keep(*this);
  } else if (waiting != nullptr) {
    if (captures_before_ >= waiting->number()) {
      fail(
          "a stream that is being captured in a CUDA graph cannot wait for one that is not, whose "
          "work would be missing from the graph. Let that stream wait for the captured one first");
    }
    // What precedes the capture precedes every replay.
    wait();
    return;
  }
  accelerator(stream.device()).hold_until(stream.handle(), handle_, as_step);
}

bool Event::has_happened() const {
  refuse_if_captured("query");
  return handle_ == nullptr || accelerator(stream_->device()).has_happened(handle_);
}

void Event::wait() const {
  refuse_if_captured("wait for");
  if (handle_ != nullptr) accelerator(stream_->device()).wait_for_event(handle_);
}

void Event::synchronize() const {
  if (handle_ == nullptr) return;
  refuse_if_captured("wait for");
  Accelerator& device = accelerator(stream_->device());
  const BlockingScope blocking;
  device.await_event(handle_);
  device.wait_for_event(handle_);
  device.raise_fault();
}

double Event::milliseconds_until(const Event& end) const {
  if (!options_.timing || !end.options_.timing) {
    fail<ValueError>("elapsed_time: both events must be created with enable_timing=True");
  }
  if (handle_ == nullptr || end.handle_ == nullptr) {
    fail<ValueError>("elapsed_time: both events must be recorded first");
  }
  if (stream_->device() != end.stream_->device()) {
    fail("elapsed_time: the events are on {} and {}", stream_->device(), end.stream_->device());
  }
  if (!has_happened() || !end.has_happened()) {
    fail("elapsed_time: both events must be completed first; synchronise with the later one");
  }
  return accelerator(stream_->device()).milliseconds_between(handle_, end.handle_);
}

void Event::refuse_if_captured(std::string_view doing) const {
  if (capture_ != 0) {
    fail(
        "cannot {} an event that was recorded during a CUDA graph capture, unless it was created "
        "with external=True",
        doing);
  }
}

void Fence::add(Stream& stream) {
  if (std::find(unmarked_.begin(), unmarked_.end(), &stream) == unmarked_.end()) {
    unmarked_.push_back(&stream);
  }
}

void Fence::close() {
  for (size_t i = unmarked_.size(); i-- > 0;) {
    if (unmarked_[i]->is_capturing()) continue;
    marks_.emplace_back(make_ref<Event>())->record(*unmarked_[i]);
    unmarked_.erase(unmarked_.begin() + static_cast<ptrdiff_t>(i));
  }
}

bool Fence::has_passed() {
  close();
  while (!marks_.empty() && marks_.back()->has_happened()) marks_.pop_back();
  return marks_.empty() && unmarked_.empty();
}

void Fence::wait() {
  close();
  for (const Ref<Event>& mark : marks_) mark->wait();
  marks_.clear();
}

}  // namespace rushlight::runtime
