/* A stand-in for the NVIDIA driver, deep enough for real torch and real pynvml.
 *
 * Memory is counted, refused and reported as on a card. Kernels compute nothing.
 * All state lies beside the library, so a test gets a machine of its own by copying it:
 *
 *   cards       a line per card: UUID TOTAL_MIB RESERVED_MIB UNLISTED_MIB BUSY_PERCENT STATE
 *   init_error  if present, the code with which NVML fails to start
 *   use/        a file per process, with its bytes on each card; it counts while it is locked
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define MIB (1LL << 20)
#define MODEL "Stand-in GPU"
enum { MOST_CARDS = 8, MOST_USERS = 256, CONTEXT_MIB = 458 };

/* A call that only has to succeed. The alias keeps it clear of the real headers' prototypes. */
#define SUCCEEDS(name) int succeeds_##name(void) __asm__(#name); int succeeds_##name(void) { return 0; }

typedef struct {
    char uuid[48];
    long long total_mib, reserved_mib, unlisted_mib;
    unsigned busy_percent;
    char state[16]; /* ok, lost, hung, or blind: it gives no figure per process */
} Card;

typedef struct {
    pid_t pid; /* as the caller sees it; 0 if it is outside the caller's pid namespace */
    long long bytes;
} User;

/* machine.c: what all processes share */
int read_cards(Card cards[MOST_CARDS]);
int read_init_error(void);
int users_of(int card, User users[MOST_USERS]);
long long usable_bytes(int card);
long long free_bytes(int card);
bool charge(int card, long long bytes);

/* process.c: what CUDA knows in this process. The results are CUDA's error codes. */
enum { NO_MEMORY = 2, NOT_INITIALISED = 3, NO_DEVICE = 100, BAD_DEVICE = 101, HOST = -1 };
extern __thread int current_device;
int start_cuda(void);
int device_count(void);
int check_device(int device);
int card_of(int device);
bool has_context(int device);
int open_context(int device);
void *address_space(size_t size);
int allocate(void **address, size_t size, int device);
int deallocate(void *address);
bool find_block(const void *address, int *device);
size_t allocated_on(int device);
int device_attribute(int attribute);
