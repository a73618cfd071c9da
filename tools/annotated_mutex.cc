// Tells ThreadSanitizer about Abseil's mutexes, which the packaged library does not. Each function
// here takes the place of the library's own, and calls it.
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"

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

  absl::Condition get() const { return absl::Condition(this, &AnnotatedCondition::Holds); }

 private:
  [[clang::no_sanitize("thread")]] bool Holds() const {
    __tsan_acquire(mutex_);
    const bool holds = condition_.Eval();
    __tsan_release(mutex_);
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
  const AnnotatedCondition annotated(this, cond);
  __tsan_release(this);
  const bool holds = real(this, annotated.get(), t);
  __tsan_acquire(this);
  return holds;
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static const auto real = Replaced<bool, Mutex*, const Condition&, KernelTimeout, bool>();
  const AnnotatedCondition annotated(this, cond);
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

ABSL_NAMESPACE_END
}  // namespace absl
