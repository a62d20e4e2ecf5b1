// system.h on Linux and macOS.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "system.h"

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction client_action;

void lock(void) {
    pthread_mutex_lock(&starting);
}

void unlock(void) {
    pthread_mutex_unlock(&starting);
}

FILE *open_own_file(void) {
    Dl_info self;
    return dladdr(&starting, &self) ? fopen(self.dli_fname, "rb") : NULL;
}

bool program_exists(const char *path) {
    return access(path, X_OK) == 0;
}

bool load_library(const char *path) {
    return dlopen(path, RTLD_NOW | RTLD_GLOBAL) != NULL;
}

void *find_symbol(const char *name) {
    return dlsym(RTLD_DEFAULT, name);
}

void name_environment(const char *executable) {
#ifdef __APPLE__
    setenv("__PYVENV_LAUNCHER__", executable, 1);
#else
    (void)executable;
#endif
}

static void on_interrupt(int number, siginfo_t *details, void *context) {
    interrupts++;
    if (client_action.sa_flags & SA_SIGINFO) {
        client_action.sa_sigaction(number, details, context);
    } else {
        client_action.sa_handler(number);
    }
}

void count_interrupts(void) {
    sigaction(SIGINT, NULL, &client_action);
    if (client_action.sa_handler != SIG_DFL && client_action.sa_handler != SIG_IGN) {
        struct sigaction chained = client_action;
        chained.sa_sigaction = on_interrupt;
        chained.sa_flags |= SA_SIGINFO;
        sigaction(SIGINT, &chained, NULL);
    }
}
