/* NVML, which sees every card whatever CUDA_VISIBLE_DEVICES says. A handle is an index plus one. */
#include "standin.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
typedef struct { uint64_t total, free, used; } Memory;
typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryV2;
typedef struct { unsigned pid; uint64_t used; } ProcessV1;
typedef struct { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; } ProcessV3;

static int look_up(long handle, Card *card) {
    for (Card cards[MOST_CARDS];; usleep(50000)) {
        if (handle > read_cards(cards)) return GPU_IS_LOST;
        *card = cards[handle - 1];
        if (strcmp(card->state, "hung")) return strcmp(card->state, "lost") ? 0 : GPU_IS_LOST;
    }
}
#define CARD(handle) Card card; { int error = look_up(handle, &card); if (error) return error; }

int nvmlInit_v2(void) { return read_init_error(); }
int nvmlInitWithFlags(unsigned flags) { return read_init_error(); }
SUCCEEDS(nvmlShutdown)
const char *nvmlErrorString(int error) { return "error in the stand-in driver"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { snprintf(text, size, "580.0"); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 13000; return 0; }

int nvmlDeviceGetCount_v2(unsigned *count) { Card cards[MOST_CARDS]; *count = read_cards(cards); return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    Card cards[MOST_CARDS];
    *handle = index + 1;
    return (int)index < read_cards(cards) ? 0 : INVALID_ARGUMENT;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, long *handle) {
    Card cards[MOST_CARDS];
    for (*handle = read_cards(cards); *handle; --*handle)
        if (!strcmp(uuid, cards[*handle - 1].uuid)) return 0;
    return NOT_FOUND;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, unsigned long *handle) {
    return sscanf(address, "%*x:%lx", handle) == 1 ? 0 : NOT_FOUND;
}
int nvmlDeviceGetIndex(long handle, unsigned *index) { *index = handle - 1; return 0; }
int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return nvmlDeviceGetIndex(handle, minor); }
int nvmlDeviceGetName(long handle, char *text, unsigned size) { CARD(handle); snprintf(text, size, MODEL); return 0; }
int nvmlDeviceGetUUID(long handle, char *text, unsigned size) { CARD(handle); snprintf(text, size, "%s", card.uuid); return 0; }
int nvmlDeviceGetUtilizationRates(long handle, unsigned rates[2]) { CARD(handle); rates[0] = rates[1] = card.busy_percent; return 0; }

int nvmlDeviceGetMemoryInfo(long handle, Memory *memory) {
    CARD(handle);
    if (!card.total_mib) return NOT_SUPPORTED; /* a part that shares the machine's RAM */
    uint64_t total = card.total_mib * MIB, free = free_bytes(handle - 1);
    *memory = (Memory){total, free, total - free};
    return 0;
}
int nvmlDeviceGetMemoryInfo_v2(long handle, MemoryV2 *memory) {
    CARD(handle);
    Memory plain = {0};
    int error = nvmlDeviceGetMemoryInfo(handle, &plain);
    uint64_t reserved = card.reserved_mib * MIB;
    *memory = (MemoryV2){memory->version, plain.total, reserved, plain.free, plain.used - reserved};
    return error;
}

static int list_processes(long handle, unsigned *count, char *entries, size_t entry_size) {
    CARD(handle);
    User users[MOST_USERS];
    unsigned room = *count;
    *count = 0;
    for (int i = users_of(handle - 1, users); i--;) {
        if (users[i].pid <= 0) continue;
        ProcessV3 entry = {users[i].pid, strcmp(card.state, "blind") ? users[i].bytes : -1, -1, -1};
        if (*count < room) memcpy(entries + *count * entry_size, &entry, entry_size);
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : 0;
}
int nvmlDeviceGetComputeRunningProcesses(long handle, unsigned *count, char *entries) {
    return list_processes(handle, count, entries, sizeof(ProcessV1));
}
int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, char *entries) {
    return list_processes(handle, count, entries, sizeof(ProcessV3));
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *count, char *entries) { *count = 0; return 0; }

/* torch insists that these exist. */
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(void) { return NOT_SUPPORTED; }
