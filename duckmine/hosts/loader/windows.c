// system.h on Windows. Paths arrive as UTF-8.

#include <windows.h>

#include <psapi.h>
#include <stdlib.h>

#include "system.h"

enum { PATH_LETTERS = 4096, MOST_LIBRARIES = 2048 };

static SRWLOCK starting = SRWLOCK_INIT;

void lock(void) {
    AcquireSRWLockExclusive(&starting);
}

void unlock(void) {
    ReleaseSRWLockExclusive(&starting);
}

static bool widen(const char *path, wchar_t wide[PATH_LETTERS]) {
    return MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, PATH_LETTERS) > 0;
}

FILE *open_own_file(void) {
    HMODULE self;
    wchar_t path[PATH_LETTERS];
    DWORD by_address = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    bool found = GetModuleHandleExW(by_address, (LPCWSTR)&starting, &self) && GetModuleFileNameW(self, path, PATH_LETTERS);
    return found ? _wfopen(path, L"rb") : NULL;
}

bool program_exists(const char *path) {
    wchar_t wide[PATH_LETTERS];
    return widen(path, wide) && GetFileAttributesW(wide) != INVALID_FILE_ATTRIBUTES;
}

// The libraries that Python's needs lie beside it. None is taken from the current folder or from PATH.
bool load_library(const char *path) {
    wchar_t wide[PATH_LETTERS];
    DWORD places = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    return widen(path, wide) && LoadLibraryExW(wide, NULL, places);
}

void *find_symbol(const char *name) {
    HMODULE libraries[MOST_LIBRARIES];
    DWORD bytes = 0;
    K32EnumProcessModules(GetCurrentProcess(), libraries, sizeof libraries, &bytes);
    for (DWORD i = 0; i < min(bytes, sizeof libraries) / sizeof *libraries; i++) {
        FARPROC symbol = GetProcAddress(libraries[i], name);
        if (symbol) return (void *)symbol;
    }
    return NULL;
}

void name_environment(const char *executable) {
    wchar_t wide[PATH_LETTERS];
    if (widen(executable, wide)) _wputenv_s(L"__PYVENV_LAUNCHER__", wide);
}

// FALSE passes the event on to the handlers that were set earlier.
static BOOL WINAPI on_console_event(DWORD event) {
    if (event == CTRL_C_EVENT) interrupts++;
    return FALSE;
}

void count_interrupts(void) {
    SetConsoleCtrlHandler(on_console_event, TRUE);
}
