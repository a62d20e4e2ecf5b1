// What the loader asks of the operating system. posix.c answers on Linux and macOS, and windows.c on Windows.

#include <stdbool.h>
#include <stdio.h>

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

// How often Ctrl-C was pressed. Running fits poll it.
extern volatile int interrupts;

// Several databases may load the extension at once, and only one may start Python.
void lock(void);
void unlock(void);

FILE *open_own_file(void);
bool program_exists(const char *path);
bool load_library(const char *path);

// Looks in every library of the process, and gives NULL if none has the name.
void *find_symbol(const char *name);

// On Windows and macOS, Python takes the client for its executable, whatever program name it is given, and so would
// miss a virtual environment. This names the environment as Python's own launchers do. Python then clears the name.
void name_environment(const char *executable);

// Counts each Ctrl-C, and then lets the client do what it did before: handle it, ignore it, or end.
void count_interrupts(void);
