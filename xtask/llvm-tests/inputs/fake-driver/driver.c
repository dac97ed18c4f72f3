// A preloaded stand-in for the kernel driver, so that the real ROCr and HIP start without a GPU.
// It completes each queue packet, prints each dispatch, and runs no GPU code.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

// The id that `run` gives the GPU's node.
enum { GPU_ID = 1234 };

// Files: the topology is read from the folder that `run` made, and a device is plain memory.

static const char *redirect(const char *path, char *buffer) {
  const char topology[] = "/sys/devices/virtual/kfd/kfd/topology";
  if (strncmp(path, topology, strlen(topology)))
    return path;
  snprintf(buffer, PATH_MAX, "%s%s", getenv("FAKE_TOPOLOGY"), path + strlen(topology));
  return buffer;
}
#define REDIRECT(path) redirect(path, (char[PATH_MAX]){0})

static int device(void) {
  int file = memfd_create("device", 0);
  if (ftruncate(file, 1ull << 40))
    abort();
  return file;
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  if (!strcmp(path, "/dev/kfd") || !strncmp(path, "/dev/dri/render", 15))
    return device();
  return NEXT(open)(REDIRECT(path), flags, mode);
}

FILE *fopen(const char *path, const char *mode) { return NEXT(fopen)(REDIRECT(path), mode); }
DIR *opendir(const char *path) { return NEXT(opendir)(REDIRECT(path)); }
int access(const char *path, int mode) { return NEXT(access)(REDIRECT(path), mode); }

// libdrm.

int drmOpenRender(int minor) { return device(); }
int amdgpu_device_deinitialize(void *handle) { return 0; }
int amdgpu_device_get_fd(void *handle) { return dup((intptr_t)handle); }
const char *amdgpu_get_marketing_name(void *handle) { return "fake"; }

int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, void **handle) {
  *major = 3, *minor = 60, *handle = (void *)(intptr_t)file;
  return 0;
}

int amdgpu_query_gpu_info(void *handle, uint32_t *words) {
  enum { FAMILY = 3, COUNTER_FREQUENCY = 12, COUNT = 24 };
  memset(words, 0, COUNT * sizeof *words);
  words[FAMILY] = 152, words[COUNTER_FREQUENCY] = 100000;
  return 0;
}

// Queues.

enum { INVALID_PACKET = 1, DISPATCH_PACKET = 2 };

struct packet {
  volatile uint16_t header;
  char grid[22];
  uint32_t private_size;
  char kernel[28];
  struct signal {
    int64_t kind, value;
  } *completion;
};

static struct queue {
  volatile uint64_t *read, *write;
  struct packet *ring;
  uint32_t size;
  int is_live;
} queues[256];
static int queue_count;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

static void drain(struct queue *queue) {
  while (queue->is_live && *queue->read < *queue->write) {
    struct packet *packet = &queue->ring[*queue->read % queue->size];
    uint8_t type = packet->header;
    if (type == INVALID_PACKET)
      return;
    if (type == DISPATCH_PACKET)
      fprintf(stderr, "dispatch: private size %u\n", packet->private_size);
    struct signal *completion = packet->completion;
    packet->header = INVALID_PACKET;
    ++*queue->read;
    if (completion)
      __atomic_fetch_sub(&completion->value, 1, __ATOMIC_SEQ_CST);
  }
}

static void *serve_queues(void *unused) {
  for (;; usleep(200)) {
    pthread_mutex_lock(&queue_lock);
    for (int index = 0; index < queue_count; index++)
      drain(&queues[index]);
    pthread_mutex_unlock(&queue_lock);
  }
}

static void create_queue(struct kfd_ioctl_create_queue_args *args) {
  pthread_mutex_lock(&queue_lock);
  if (queue_count == sizeof queues / sizeof *queues)
    abort();
  args->queue_id = queue_count;
  args->doorbell_offset = (2 << 20) + queue_count * 8;
  queues[queue_count++] = (struct queue){
      (void *)args->read_pointer_address, (void *)args->write_pointer_address,
      (void *)args->ring_base_address, args->ring_size / sizeof(struct packet),
      args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL};
  pthread_t thread;
  if (queue_count == 1)
    pthread_create(&thread, NULL, serve_queues, NULL);
  pthread_mutex_unlock(&queue_lock);
}

// Requests. One that is not listed succeeds and does nothing.

int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE)
    return syscall(SYS_ioctl, file, request, argument);

  static uint64_t next_offset = 1 << 24, allocations, events;
#define IS(name) (_IOC_NR(request) == _IOC_NR(AMDKFD_IOC_##name))
  if (IS(GET_VERSION)) {
    *(struct kfd_ioctl_get_version_args *)argument = (struct kfd_ioctl_get_version_args){1, 12};
  } else if (IS(GET_PROCESS_APERTURES_NEW)) {
    struct kfd_ioctl_get_process_apertures_new_args *args = argument;
    struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
    if (args->num_of_nodes)
      *apertures = (struct kfd_process_device_apertures){
          .lds_base = 1ull << 48,     .lds_limit = (1ull << 48) + UINT32_MAX,
          .scratch_base = 2ull << 48, .scratch_limit = (2ull << 48) + UINT32_MAX,
          .gpuvm_base = 0x10000,      .gpuvm_limit = (1ull << 47) - 1,
          .gpu_id = GPU_ID};
    args->num_of_nodes = 1;
  } else if (IS(ALLOC_MEMORY_OF_GPU)) {
    struct kfd_ioctl_alloc_memory_of_gpu_args *args = argument;
    args->handle = __sync_add_and_fetch(&allocations, 1);
    args->mmap_offset = __sync_fetch_and_add(&next_offset, (args->size + 0x1fffff) & ~0x1fffffull);
  } else if (IS(MAP_MEMORY_TO_GPU) || IS(UNMAP_MEMORY_FROM_GPU)) {
    struct kfd_ioctl_map_memory_to_gpu_args *args = argument;
    args->n_success = args->n_devices;
  } else if (IS(CREATE_EVENT)) {
    struct kfd_ioctl_create_event_args *args = argument;
    args->event_id = args->event_slot_index = args->event_trigger_data =
        __sync_add_and_fetch(&events, 1) % 4000;
    if (!args->event_page_offset)
      args->event_page_offset = 1 << 20;
  } else if (IS(WAIT_EVENTS)) {
    usleep(1000);
    ((struct kfd_ioctl_wait_events_args *)argument)->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
  } else if (IS(GET_CLOCK_COUNTERS)) {
    struct kfd_ioctl_get_clock_counters_args *args = argument;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    args->system_clock_freq = 1000000000;
    args->gpu_clock_counter = args->cpu_clock_counter = args->system_clock_counter =
        now.tv_sec * args->system_clock_freq + now.tv_nsec;
  } else if (IS(CREATE_QUEUE)) {
    create_queue(argument);
  } else if (IS(DESTROY_QUEUE)) {
    pthread_mutex_lock(&queue_lock);
    queues[((struct kfd_ioctl_destroy_queue_args *)argument)->queue_id].is_live = 0;
    pthread_mutex_unlock(&queue_lock);
  } else if (IS(SET_XNACK_MODE)) {
    *(int *)argument = 0;
  } else if (IS(AVAILABLE_MEMORY)) {
    *(uint64_t *)argument = 8ull << 30;
  }
  return 0;
}
