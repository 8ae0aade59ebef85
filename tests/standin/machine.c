/* The cards, and who holds how much of them. */
#define _GNU_SOURCE
#include "standin.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct { pid_t pid; int file; char path[4096]; long long bytes[MOST_CARDS]; } own;

static char *beside_library(char path[4096], const char *name) {
    Dl_info library;
    dladdr(beside_library, &library);
    int length = strrchr(library.dli_fname, '/') - library.dli_fname;
    snprintf(path, 4096, "%.*s/%s", length, library.dli_fname, name);
    return path;
}

int read_cards(Card cards[MOST_CARDS]) {
    char path[4096];
    FILE *file = fopen(beside_library(path, "cards"), "re");
    int count = 0;
    for (Card *c = cards; file && count < MOST_CARDS; c++, count++)
        if (fscanf(file, "%47s %lld %lld %lld %u %15s", c->uuid, &c->total_mib, &c->reserved_mib,
                   &c->unlisted_mib, &c->busy_percent, c->state) != 6) break;
    if (file) fclose(file);
    return count;
}

int read_init_error(void) {
    char path[4096];
    FILE *file = fopen(beside_library(path, "init_error"), "re");
    int code = 0;
    if (file && fscanf(file, "%d", &code) != 1) code = 0;
    if (file) fclose(file);
    return code;
}

int users_of(int card, User users[MOST_USERS]) {
    char path[4096];
    bool have_own = own.pid == getpid();
    int count = 0;
    if (have_own && own.bytes[card]) users[count++] = (User){own.pid, own.bytes[card]};
    DIR *folder = opendir(beside_library(path, "use"));
    for (struct dirent *entry; folder && count < MOST_USERS && (entry = readdir(folder));) {
        /* Closing any descriptor of our own file would drop our lock on it. */
        if (have_own && !strcmp(entry->d_name, strrchr(own.path, '/') + 1)) continue;
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        struct flock lock = {.l_type = F_WRLCK};
        long long bytes[MOST_CARDS] = {0};
        if (!fcntl(file, F_GETLK, &lock) && lock.l_type != F_UNLCK &&
            read(file, bytes, sizeof bytes) > 0 && bytes[card])
            users[count++] = (User){lock.l_pid, bytes[card]};
        close(file);
    }
    if (folder) closedir(folder);
    return count;
}

long long usable_bytes(int card) {
    Card cards[MOST_CARDS];
    return card < read_cards(cards) ? (cards[card].total_mib - cards[card].reserved_mib) * MIB : 0;
}

long long free_bytes(int card) {
    Card cards[MOST_CARDS];
    User users[MOST_USERS];
    if (card >= read_cards(cards)) return 0;
    long long left = usable_bytes(card) - cards[card].unlisted_mib * MIB;
    for (int i = users_of(card, users); i--;) left -= users[i].bytes;
    return left > 0 ? left : 0;
}

static void enrol(void) {
    memset(&own, 0, sizeof own);
    own.file = mkostemp(beside_library(own.path, "use/XXXXXX"), O_CLOEXEC);
    if (own.file < 0 || fchmod(own.file, 0644) || lockf(own.file, F_LOCK, 0)) abort();
    own.pid = getpid();
}

bool charge(int card, long long bytes) {
    char path[4096];
    pthread_mutex_lock(&mutex);
    int everyone = open(beside_library(path, "use"), O_RDONLY | O_CLOEXEC);
    while (flock(everyone, LOCK_EX)) {}
    if (own.pid != getpid()) enrol();
    bool fits = bytes <= 0 || bytes <= free_bytes(card);
    if (fits) own.bytes[card] += bytes;
    if (pwrite(own.file, own.bytes, sizeof own.bytes, 0) < 0) abort();
    flock(everyone, LOCK_UN);
    close(everyone);
    pthread_mutex_unlock(&mutex);
    return fits;
}
