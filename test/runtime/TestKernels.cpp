// Stands in for the code that the compiler generates.

#include <csignal>
#include <cstdint>
#include <unistd.h>

extern "C" {

/// weights -= rate · gradient.
void descend(void *const *arguments, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i)
    static_cast<float *>(arguments[0])[i] -=
        *static_cast<float *>(arguments[2]) *
        static_cast<float *>(arguments[1])[i];
}

/// Element i becomes 10 · index + i mod 7.
void pattern(void *const *arguments, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i)
    static_cast<int32_t *>(arguments[0])[i] =
        10 * *static_cast<int32_t *>(arguments[1]) +
        static_cast<int32_t>(i % 7);
}

/// Copies the first argument to the second when it is 3, or after a minute.
void awaitThree(void *const *arguments, int64_t, int64_t) {
  const auto *watched = static_cast<volatile int32_t *>(arguments[0]);
  for (int i = 0; i < 60'000 && *watched != 3; ++i)
    usleep(1000);
  *static_cast<int32_t *>(arguments[1]) = *watched;
}

/// Kills its own process if the two arguments are equal.
void dieIfEqual(void *const *arguments, int64_t, int64_t) {
  if (*static_cast<int32_t *>(arguments[0]) ==
      *static_cast<int32_t *>(arguments[1]))
    std::raise(SIGKILL);
}
}
