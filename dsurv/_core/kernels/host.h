/* Which compiler this is, and whether AddressSanitizer is watching. */
#define DSURV_QUOTE(x) #x
#define DSURV_TEXT(x) DSURV_QUOTE(x)
#if defined(__clang__)
#define COMPILER_NAME "clang " __clang_version__
#elif defined(__GNUC__)
#define COMPILER_NAME "gcc " __VERSION__
#elif defined(_MSC_FULL_VER)
#define COMPILER_NAME "MSVC " DSURV_TEXT(_MSC_FULL_VER)
#else
#define COMPILER_NAME "unknown"
#endif

/* An overrun into the slack around an aligned block goes unseen unless that is poisoned.
   GUARD bytes keep the block apart from its header. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define DSURV_CLANG_ASAN
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(DSURV_CLANG_ASAN)
#include <sanitizer/asan_interface.h>
#define GUARD 64
#define poison __asan_poison_memory_region
#else
#define GUARD 0
#define poison(start, size) ((void)0)
#endif
