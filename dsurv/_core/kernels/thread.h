/* Starts and joins a thread that never touches Python. */
#ifdef _WIN32
#include <process.h>
#include <windows.h>
#else
#include <pthread.h>
#endif

typedef struct {
    void (*function)(void *);
    void *argument;
#ifdef _WIN32
    HANDLE handle;
#else
    pthread_t handle;
#endif
} Thread;

#ifdef _WIN32
static unsigned __stdcall enter(void *t) { ((Thread *)t)->function(((Thread *)t)->argument); return 0; }
static int start_thread(Thread *t) { return !!(t->handle = (HANDLE)_beginthreadex(0, 0, enter, t, 0, 0)); }
static void join_thread(Thread *t) { WaitForSingleObject(t->handle, INFINITE); CloseHandle(t->handle); }
#else
static void *enter(void *t) { ((Thread *)t)->function(((Thread *)t)->argument); return NULL; }
static int start_thread(Thread *t) { return !pthread_create(&t->handle, NULL, enter, t); }
static void join_thread(Thread *t) { pthread_join(t->handle, NULL); }
#endif
