// The real ROCr and HIP load through the tool library, over a stand-in for the kernel driver.
// That release knows no gfx1250, so the agent is a gfx1100 and the rule is chosen by name.

// DEFINE: %{rocm} = %root/target/rocm
// RUN: test -e %{rocm}/lib/libamdhip64.so || not echo "ROCm is missing: run .ci/install-rocm"
// RUN: rm -rf %t && mkdir -p %t/drm && cd %t && echo '#include <linux/types.h>' > drm/drm.h
// DEFINE: %{inputs} = %root/xtask/llvm-tests/inputs
// RUN: %clang -shared -fPIC -Wall -Werror -I. %{inputs}/fake-driver/driver.c -o driver.so
// RUN: %clang -Wall -Werror -I%{rocm}/include %s -L%{rocm}/lib -lamdhip64 -lhsa-runtime64 \
// RUN:   -Wl,-rpath,%{rocm}/lib,--allow-shlib-undefined -o client
// DEFINE: %{assemble} = %clang -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nostdlib %{inputs}/crowded.S
// RUN: %{assemble} -DVGPRS=8 -o roomy.co && %{assemble} -DVGPRS=96 -o tight.co && %{assemble} -DVGPRS=256 -o full.co
// RUN: gfxpatch rewrite roomy.co tight.co full.co -o new --rules mad-overlap && not cmp roomy.co new/roomy.co

// DEFINE: %{plain} = %{inputs}/fake-driver/run %t/driver.so env MALLOC_PERTURB_=165
// The recipe of docs/embedding.md.
// DEFINE: %{tool} = %{plain} HSA_TOOLS_LIB=%built/libgfxpatch_hsa.so HSA_TOOLS_ROCPROFILER_V1_TOOLS=1 \
// DEFINE:   HSA_DISABLE_GFX12_STRICT=1
// DEFINE: %{fixing} = %{tool} GFXPATCH_RULES=mad-overlap

// Each kind of reader gives the runtime the bytes that the command writes.
// RUN: %{fixing} ./client readers roomy.co new/roomy.co 2>&1 | not grep gfxpatch:
// RUN: %{tool} ./client readers roomy.co roomy.co 2>&1 | not grep gfxpatch:
// RUN: %{fixing} HSA_HOTSWAP_DISABLE=1 ./client readers roomy.co roomy.co 2>&1 | not grep gfxpatch:

// A saved extension table can be called after a shutdown, and still leads through the tool.
// RUN: %{plain} ./client restart roomy.co roomy.co
// RUN: %{fixing} ./client restart roomy.co new/roomy.co

// The agent's name is read from the real runtime, which then turns the foreign object down.
// RUN: %{tool} HSA_HOTSWAP_VERBOSE=1 not --crash ./client readers %root/docs/example/tile.co roomy.co 2>&1 \
// RUN:   | grep 'an object for gfx1250 needs no rule on this agent'

// RUN: %{fixing} ./client hip roomy.co new/roomy.co 2>&1 | %FileCheck --check-prefix=ROOMY --implicit-check-not=gfxpatch: %s
// ROOMY: launched

// A spill that is made ahead of time gets its memory. At load time it would not, so the load fails.
// RUN: %{fixing} ./client hip new/full.co new/full.co 2>&1 | %FileCheck --check-prefix=AHEAD %s
// AHEAD: dispatch: private size 8
// AHEAD: launched
// RUN: %{fixing} not ./client hip full.co new/full.co 2>&1 | %FileCheck --check-prefix=SPILL --implicit-check-not=launched %s
// SPILL: gfxpatch: error: refused at {{.*}} in k: {{.*}}spill to private memory
// SPILL: gfxpatch: error: the load fails: {{.*}}ahead of time
// SPILL: the module does not load

// HIP's occupancy comes from the original too, so the tool warns where it is now too high.
// RUN: %{fixing} ./client hip tight.co new/tight.co 2>&1 | %FileCheck --check-prefix=STALE %s
// STALE: gfxpatch: warning: k grows from 96 to 104 VGPRs
// STALE: HIP sees 96 VGPRs and 8 workgroups
// STALE: launched
// RUN: %{plain} ./client hip new/tight.co new/tight.co 2>&1 | %FileCheck --check-prefix=TRUE %s
// TRUE: HIP sees 98 VGPRs and 7 workgroups

#include <assert.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// HIP's header needs C++.
int hipModuleLoad(void **, const char *);
int hipModuleGetFunction(void **, void *, const char *);
int hipFuncGetAttribute(int *, int, void *);
int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *, void *, int, size_t);
int hipModuleLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);
int hipDeviceSynchronize(void);
enum { HIP_NUM_REGS = 4 };

#define OK(call) assert((call) == 0)

static struct file {
  char bytes[1 << 16];
  size_t size;
} input, expected;
static hsa_ven_amd_loader_1_03_pfn_t loader;

static void read_file(const char *path, struct file *file) {
  file->size = fread(file->bytes, 1, sizeof file->bytes, fopen(path, "rb"));
}

static void get_loader(void) {
  OK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader));
}

static hsa_status_t count_expected(hsa_executable_t executable, hsa_loaded_code_object_t object, void *count) {
  uint64_t base, size;
  OK(loader.hsa_ven_amd_loader_loaded_code_object_get_info(
      object, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_BASE, &base));
  OK(loader.hsa_ven_amd_loader_loaded_code_object_get_info(
      object, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_CODE_OBJECT_STORAGE_MEMORY_SIZE, &size));
  *(int *)count += size == expected.size && !memcmp((void *)base, expected.bytes, size);
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t search(hsa_executable_t executable, void *count) {
  return loader.hsa_ven_amd_loader_executable_iterate_loaded_code_objects(executable, count_expected, count);
}

// This reads the bytes that the runtime shows to a debugger.
static void assert_expected_is_loaded(void) {
  int count = 0;
  OK(loader.hsa_ven_amd_loader_iterate_executables(search, &count));
  assert(count == 1);
}

static hsa_status_t keep_gpu(hsa_agent_t agent, void *gpu) {
  hsa_device_type_t type;
  OK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_GPU)
    *(hsa_agent_t *)gpu = agent;
  return HSA_STATUS_SUCCESS;
}

static void load(hsa_code_object_reader_t reader) {
  hsa_agent_t gpu;
  hsa_executable_t executable;
  OK(hsa_iterate_agents(keep_gpu, &gpu));
  OK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  OK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  OK(hsa_executable_freeze(executable, NULL));
  assert_expected_is_loaded();
  OK(hsa_executable_destroy(executable));
  OK(hsa_code_object_reader_destroy(reader));
}

// A file that holds the input at an offset.
static int file_with_input(size_t offset) {
  int file = fileno(tmpfile());
  assert(pwrite(file, input.bytes, input.size, offset) == input.size);
  return file;
}

static hsa_status_t read_part(hsa_code_object_reader_t *reader) {
  return loader.hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size(
      file_with_input(4096), 4096, input.size, reader);
}

static void load_from_each_reader(void) {
  hsa_code_object_reader_t readers[3];
  OK(hsa_code_object_reader_create_from_memory(input.bytes, input.size, &readers[0]));
  OK(hsa_code_object_reader_create_from_file(file_with_input(0), &readers[1]));
  OK(read_part(&readers[2]));
  for (int index = 0; index < 3; index++)
    load(readers[index]);
}

static int launch(const char *path) {
  void *module, *kernel, *arguments[1] = {0};
  int registers, workgroups;
  if (hipModuleLoad(&module, path) || hipModuleGetFunction(&kernel, module, "k"))
    return puts("the module does not load"), 1;
  get_loader();
  assert_expected_is_loaded();
  OK(hipFuncGetAttribute(&registers, HIP_NUM_REGS, kernel));
  OK(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&workgroups, kernel, 128, 0));
  printf("HIP sees %d VGPRs and %d workgroups\n", registers, workgroups);
  OK(hipModuleLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL));
  OK(hipDeviceSynchronize());
  return puts("launched"), 0;
}

// usage: client readers|restart|hip INPUT EXPECTED
int main(int count, char **argv) {
  setbuf(stdout, NULL);
  read_file(argv[2], &input), read_file(argv[3], &expected);
  if (!strcmp(argv[1], "hip"))
    return launch(argv[2]);
  OK(hsa_init());
  get_loader();
  load_from_each_reader();
  OK(hsa_shut_down());
  if (!strcmp(argv[1], "restart")) {
    hsa_code_object_reader_t reader;
    assert(read_part(&reader) == HSA_STATUS_ERROR_NOT_INITIALIZED);
    OK(hsa_init());
    load_from_each_reader();
    OK(hsa_shut_down());
  }
}
