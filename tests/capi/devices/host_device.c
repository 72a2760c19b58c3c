/* A pluggable device whose memory is the host's, so that devices can be tested on any machine.
   TYPE is the type that it registers. It has two units, and reports each allocation on stdout. */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

enum { UNITS = 2, MEMORY = 1 << 30 };

static void nothing(void) {}

static void count_devices(const SP_Platform *platform, int *count, TF_Status *status)
{
    *count = UNITS;
}

static void create_device(const SP_Platform *platform, SE_CreateDeviceParams *params,
                          TF_Status *status)
{
    *params->device = (SP_Device){SP_DEVICE_STRUCT_SIZE, .ordinal = params->ordinal};
}

static void create_device_fns(const SP_Platform *platform, SE_CreateDeviceFnsParams *params,
                              TF_Status *status)
{
    *params->device_fns = (SP_DeviceFns){SP_DEVICE_FNS_STRUCT_SIZE};
}

static void *allocate_host(const SP_Device *device, uint64_t size)
{
    return aligned_alloc(256, size);
}

static void free_host(const SP_Device *device, void *memory)
{
    free(memory);
}

static void allocate(const SP_Device *device, uint64_t size, int64_t space,
                     SP_DeviceMemoryBase *out)
{
    printf("allocated %" PRIu64 "\n", size);
    fflush(stdout);
    *out = (SP_DeviceMemoryBase){SP_DEVICE_MEMORY_BASE_STRUCT_SIZE,
                                 .opaque = allocate_host(device, size), .size = size};
}

static void deallocate(const SP_Device *device, SP_DeviceMemoryBase *memory)
{
    free(memory->opaque);
}

static TF_Bool memory_usage(const SP_Device *device, int64_t *available, int64_t *total)
{
    *available = *total = MEMORY;
    return 1;
}

static SE_EventStatus event_status(const SP_Device *device, SP_Event event)
{
    return SE_EVENT_COMPLETE;
}

static void copy_out(const SP_Device *device, SP_Stream stream, void *to,
                     const SP_DeviceMemoryBase *from, uint64_t size, TF_Status *status)
{
    memcpy(to, from->opaque, size);
}

static void copy_in(const SP_Device *device, SP_Stream stream, SP_DeviceMemoryBase *to,
                    const void *from, uint64_t size, TF_Status *status)
{
    memcpy(to->opaque, from, size);
}

/* TensorFlow wants every slot after the first two fields filled. All work here is done at once,
   so most have nothing to do. */
static void fill(void *table, size_t size)
{
    void (**slots)(void) = table;
    *(size_t *)table = size;
    for (size_t i = 2; i < size / sizeof *slots; i++)
        slots[i] = nothing;
}

static void create_executor(const SP_Platform *platform, SE_CreateStreamExecutorParams *params,
                            TF_Status *status)
{
    SP_StreamExecutor *executor = params->stream_executor;
    fill(executor, TF_OFFSET_OF_END(SP_StreamExecutor, host_callback));
    executor->allocate = allocate;
    executor->deallocate = deallocate;
    executor->host_memory_allocate = allocate_host;
    executor->host_memory_deallocate = free_host;
    executor->device_memory_usage = memory_usage;
    executor->get_event_status = event_status;
    executor->memcpy_dtoh = copy_out;
    executor->memcpy_htod = copy_in;
}

static void create_timer_fns(const SP_Platform *platform, SP_TimerFns *timer, TF_Status *status)
{
    fill(timer, SP_TIMER_FNS_STRUCT_SIZE);
}

void SE_InitPlugin(SE_PlatformRegistrationParams *params, TF_Status *status)
{
    *params->platform = (SP_Platform){SP_PLATFORM_STRUCT_SIZE, .name = "HOSTED_" TYPE, .type = TYPE,
                                      .use_bfc_allocator = 1};
    fill(params->platform_fns, SP_PLATFORM_FNS_STRUCT_SIZE);
    params->platform_fns->get_device_count = count_devices;
    params->platform_fns->create_device = create_device;
    params->platform_fns->create_device_fns = create_device_fns;
    params->platform_fns->create_stream_executor = create_executor;
    params->platform_fns->create_timer_fns = create_timer_fns;
    params->destroy_platform = (void (*)(SP_Platform *))nothing;
    params->destroy_platform_fns = (void (*)(SP_PlatformFns *))nothing;
}

/* Older libraries insist on this. */
void TF_InitKernel(void) {}
