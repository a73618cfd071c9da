// Tells ThreadSanitizer what the packaged libraries do not. Each of Abseil's and gRPC's functions
// here takes the place of the library's own, and calls it.
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <memory>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "grpc/grpc.h"

namespace {

// The library's function that has the same name as the caller.
template <typename Result, typename... Parameters>
[[gnu::noinline]] auto Replaced() {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Result (*)(Parameters...)>(dlsym(RTLD_NEXT, caller.dli_sname));
}

// Whichever thread has the mutex evaluates a waiter's condition, from inside the library.
class AnnotatedCondition {
 public:
  AnnotatedCondition(absl::Mutex* mutex, const absl::Condition& condition)
      : mutex_(mutex), condition_(condition) {}

  absl::Condition get() { return {Holds, static_cast<void*>(this)}; }

 private:
  [[clang::no_sanitize("thread")]] static bool Holds(void* closure) {
    const auto& self = *static_cast<AnnotatedCondition*>(closure);
    __tsan_acquire(self.mutex_);
    const bool holds = self.condition_.Eval();
    __tsan_release(self.mutex_);
    return holds;
  }

  absl::Mutex* const mutex_;
  const absl::Condition& condition_;
};

}  // namespace

namespace absl {
ABSL_NAMESPACE_BEGIN

using synchronization_internal::KernelTimeout;

void Mutex::lock() {
  static const auto real = Replaced<void, Mutex*>();
  real(this);
  __tsan_acquire(this);
}

void Mutex::lock_shared() {
  static const auto real = Replaced<void, Mutex*>();
  real(this);
  __tsan_acquire(this);
}

bool Mutex::try_lock() {
  static const auto real = Replaced<bool, Mutex*>();
  if (!real(this)) return false;
  __tsan_acquire(this);
  return true;
}

void Mutex::unlock() {
  static const auto real = Replaced<void, Mutex*>();
  __tsan_release(this);
  real(this);
}

void Mutex::unlock_shared() {
  static const auto real = Replaced<void, Mutex*>();
  __tsan_release(this);
  real(this);
}

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static const auto real = Replaced<bool, Mutex*, const Condition&, KernelTimeout>();
  AnnotatedCondition annotated(this, cond);
  __tsan_release(this);
  const bool holds = real(this, annotated.get(), t);
  __tsan_acquire(this);
  return holds;
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static const auto real = Replaced<bool, Mutex*, const Condition&, KernelTimeout, bool>();
  AnnotatedCondition annotated(this, cond);
  __tsan_release(this);
  const bool holds = real(this, annotated.get(), t, write);
  __tsan_acquire(this);
  return holds;
}

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  static const auto real = Replaced<bool, CondVar*, Mutex*, KernelTimeout>();
  __tsan_release(mutex);
  const bool timed_out = real(this, mutex, t);
  __tsan_acquire(mutex);
  return timed_out;
}

void Notification::Notify() {
  static const auto real = Replaced<void, Notification*>();
  __tsan_release(this);
  real(this);
}

void Notification::WaitForNotification() const {
  static const auto real = Replaced<void, const Notification*>();
  real(this);
  __tsan_acquire(const_cast<Notification*>(this));
}

bool Notification::WaitForNotificationWithDeadline(Time deadline) const {
  static const auto real = Replaced<bool, const Notification*, Time>();
  if (!real(this, deadline)) return false;
  __tsan_acquire(const_cast<Notification*>(this));
  return true;
}

ABSL_NAMESPACE_END
}  // namespace absl

// An operation starts before it ends, but may end on another thread, reached through atomics.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static const auto real =
      Replaced<grpc_call_error, grpc_call*, const grpc_op*, size_t, void*, void*>();
  __tsan_release(tag);
  return real(call, ops, nops, tag, reserved);
}

// Every operation ends here. The library exports it, but no public header declares it.
struct grpc_cq_completion;
using OnCompleted = void (*)(void*, grpc_cq_completion*);
void grpc_cq_end_op(grpc_completion_queue* queue, void* tag, absl::Status status, OnCompleted done,
                    void* argument, grpc_cq_completion* storage, bool internal) {
  static const auto real = Replaced<void, grpc_completion_queue*, void*, absl::Status, OnCompleted,
                                    void*, grpc_cq_completion*, bool>();
  __tsan_acquire(tag);
  real(queue, tag, std::move(status), done, argument, storage, internal);
}

// A slice is freed by whichever thread drops it last, which the library counts with atomics.
grpc_slice grpc_slice_new_with_user_data(void* data, size_t size, void (*destroy)(void*),
                                         void* user_data) {
  static const auto real = Replaced<grpc_slice, void*, size_t, void (*)(void*), void*>();
  struct Owner {
    void (*destroy)(void*);
    void* user_data;
  };
  const auto destroy_later = [](void* closure) {
    __tsan_acquire(closure);
    const std::unique_ptr<Owner> owner(static_cast<Owner*>(closure));
    owner->destroy(owner->user_data);
  };
  auto* owner = new Owner{destroy, user_data};
  __tsan_release(owner);
  return real(data, size, destroy_later, owner);
}

// gRPC leaves its threads unjoined at exit.
extern "C" const char* __tsan_default_suppressions() { return "thread:grpc_core::Thread\n"; }

extern "C" const char* __tsan_default_options() {
  return "ignore_noninstrumented_modules=1:atexit_sleep_ms=0";
}
