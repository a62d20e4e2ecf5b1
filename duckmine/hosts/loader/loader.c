// The C half of the loadable extension: starts Python and hands DuckDB's entry points to hosts/extension.py.
// It finds what it needs of Python at run time, so it builds with no DuckDB or Python headers.

#include <stdint.h>
#include <wchar.h>

#include "system.h"

#define PYTHON(name, result, ...) ((result (*)(__VA_ARGS__))find_symbol(#name))

enum { FIELD_BYTES = 4096, METADATA_BYTES = 512 };

// hosts/extension_file.py puts these just before DuckDB's metadata, at the end of the file.
struct settings {
    char libpython[FIELD_BYTES], executable[FIELD_BYTES], bootstrap[FIELD_BYTES];
};

// The start of duckdb_extension_access.
struct access {
    void (*set_error)(void *info, const char *message);
};

volatile int interrupts;

static bool read_settings(struct settings *settings) {
    FILE *file = open_own_file();
    if (!file) return false;
    bool found = fseek(file, -(long)(sizeof *settings + METADATA_BYTES), SEEK_END) == 0 &&
                 fread(settings, sizeof *settings, 1, file) == 1;
    fclose(file);
    return found;
}

// Starts the environment's interpreter, unless the process has one already.
static bool start_python(const struct settings *settings) {
    if (PYTHON(Py_IsInitialized, int, void) && PYTHON(Py_IsInitialized, int, void)()) return true;
    if (!program_exists(settings->executable) || !load_library(settings->libpython)) return false;

    int *utf8_mode = find_symbol("Py_UTF8Mode");
    if (utf8_mode) *utf8_mode = 1;
    wchar_t *executable = PYTHON(Py_DecodeLocale, wchar_t *, const char *, size_t *)(settings->executable, NULL);
    PYTHON(Py_SetProgramName, void, const wchar_t *)(executable);
    name_environment(settings->executable);
    PYTHON(Py_InitializeEx, void, int)(0);
    // Python's signal module takes over an unhandled SIGINT when it is first imported. Give it back.
    PYTHON(PyRun_SimpleString, int, const char *)(
        "import _signal as s\nif callable(s.getsignal(s.SIGINT)): s.signal(s.SIGINT, s.SIG_DFL)");
    PYTHON(PyEval_SaveThread, void *, void)();
    count_interrupts();
    return true;
}

static unsigned long long address(const volatile void *pointer) {
    return (uintptr_t)pointer;
}

static bool run_bootstrap(const struct settings *settings, void *info, struct access *duckdb) {
    char code[FIELD_BYTES + 128];
    snprintf(code, sizeof code, "exec(%s, {'pointers': (%llu, %llu, %llu)})", settings->bootstrap, address(info),
             address(duckdb), address(&interrupts));
    int state = PYTHON(PyGILState_Ensure, int, void)();
    bool done = PYTHON(PyRun_SimpleString, int, const char *)(code) == 0;
    PYTHON(PyGILState_Release, void, int)(state);
    return done;
}

EXPORTED bool duckmine_init_c_api(void *info, struct access *duckdb) {
    struct settings settings;
    lock();
    bool started = read_settings(&settings) && start_python(&settings);
    unlock();
    if (started && run_bootstrap(&settings, info, duckdb)) return true;
    duckdb->set_error(info, "duckmine: its Python environment is gone, or is not this process's version of Python; "
                            "run `duckmine extension` in an environment that has duckmine, and load that file.");
    return false;
}
