// A stand-in for the HSA runtime loads through the tool library.

// RUN: rm -rf %t && mkdir -p %t/dumps && cd %t && cp %root/docs/example/tile.co old.co
// DEFINE: %{assemble} = %clang -target amdgcn-amd-amdhsa -nostdlib
// RUN: %{assemble} -mcpu=gfx1250 %root/xtask/llvm-tests/inputs/refused.s -o refused.co
// RUN: %{assemble} -mcpu=gfx1200 %root/xtask/llvm-tests/inputs/growing.s -o other.co
// RUN: gfxpatch rewrite old.co -o new.co && gfxpatch rewrite old.co -o entry.co --rules entry
// RUN: gfxpatch rewrite old.co -o both.co --rules b0-to-a0,entry
// LLVM 22 has no gfx12-5-generic, so the machine number is set by hand.
// RUN: %python -c "b = bytearray(open('old.co', 'rb').read()); b[48] = 0x5b; open('generic.co', 'wb').write(b)"
// RUN: gfxpatch rewrite generic.co -o new-generic.co && not cmp -s generic.co new-generic.co
// RUN: %clang -fno-exceptions -nostdinc++ -DAMD_INTERNAL_BUILD -I %root/xtask/llvm-tests/inputs %s -pthread -ldl -o host
// RUN: cp %built/libgfxpatch_hsa.so libhsa_hotswap_rocjitsu.so
// RUN: llvm-nm -D --defined-only -j libhsa_hotswap_rocjitsu.so | %FileCheck --check-prefix=EXPORTS %s
// EXPORTS: OnLoad
// EXPORTS-NEXT: OnUnload

// Freed memory is overwritten, so a buffer that goes too early is noticed.
// DEFINE: %{env} = env MALLOC_PERTURB_=165
// RUN: %{env} HSA_HOTSWAP_VERBOSE=1 ./host threads new.co old.co 2>&1 | grep rewritten | count 1
// RUN: %{env} HSA_HOTSWAP_TRANSLATION_MEMO_BYTES=0 ./host threads new.co old.co 2>&1 | count 0
// RUN: %{env} HSA_HOTSWAP_DISABLE=Off GFXPATCH_RULES=entry ./host threads both.co entry.co
// RUN: %{env} HSA_HOTSWAP_DISABLE=1 ./host threads old.co old.co
// RUN: %{env} HSA_HOTSWAP_TRANSLATION_MEMO_BYTES=0 ./host unloads new.co old.co
// RUN: %{env} ./host generic new-generic.co generic.co
// RUN: %{env} HSA_HOTSWAP_DUMP_SOURCE=1 HSA_HOTSWAP_DUMP_DIR=dumps ./host failures new.co old.co 2>&1 | %FileCheck %s
// RUN: ls dumps | count 1 && cmp dumps/*.co refused.co
// RUN: env GFXPATCH_RULES=nonsense not --crash ./host threads new.co old.co 2>&1 | grep 'unknown rule'

// CHECK-COUNT-2: gfxpatch: error: refused at {{.*}} in stuck: `ds_storexchg
// CHECK: name or revision is unknown
// CHECK: content of its reader is unknown
// CHECK: names no agent
// CHECK: hides the code
// CHECK: unknown version or size

#include <pthread.h>

#include "hsa-runtime.h"

static Bytes old, other, for_a0, for_b0;
static pthread_barrier_t start;

static Reader from_memory(Bytes bytes) {
  Reader reader;
  assert(core.hsa_code_object_reader_create_from_memory_fn(bytes.data, bytes.size, &reader) == OK);
  return reader;
}

// A reader of the old object, made in one of four ways. Its file is closed at once.
static Reader any_reader(int way) {
  if (way == 0)
    return from_memory({(char *)memcpy(malloc(old.size), old.data, old.size), old.size});
  Reader reader;
  FILE *file = tmpfile();
  size_t offset = way == 1 ? 0 : 4096;
  assert(pwrite(fileno(file), old.data, old.size, offset) == (ssize_t)old.size);
  hsa_ven_amd_loader_1_02_pfn_t loader;
  way == 2 ? core.hsa_system_get_major_extension_table_fn(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader)
           : core.hsa_system_get_extension_table_fn(HSA_EXTENSION_AMD_LOADER, 1, 2, &loader);
  auto from_part = loader.hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size;
  assert((way == 1 ? core.hsa_code_object_reader_create_from_file_fn(fileno(file), &reader)
                   : from_part(fileno(file), offset, old.size, &reader)) == OK);
  fclose(file);
  return reader;
}

static hsa_executable_t load(int index, Reader reader, Bytes expected, hsa_status_t status = OK) {
  Executable *executable = (Executable *)calloc(1, sizeof *executable);
  executable->expected = expected;
  hsa_executable_t handle = {(uint64_t)executable};
  assert(core.hsa_executable_load_agent_code_object_fn(handle, agent(index), reader, "options", NULL) == status);
  assert(core.hsa_code_object_reader_destroy_fn(reader) == OK);
  assert(same(executable->loaded, expected));
  return handle;
}

static void *load_many(void *number) {
  pthread_barrier_wait(&start);
  for (int round = 0; round < 24; round++) {
    int way = (round + (intptr_t)number) % 4;
    hsa_executable_t loaded[] = {load(A0, any_reader(way), for_a0), load(STRICT, any_reader(way), for_a0),
                                 load(B0, any_reader(way), for_b0), load(OTHER, from_memory(other), other)};
    for (hsa_executable_t executable : loaded)
      assert(core.hsa_executable_destroy_fn(executable) == OK);
  }
  return NULL;
}

static void fail_loads() {
  Bytes refused = read_file("refused.co"), nothing = {};
  load(A0, from_memory(refused), nothing, HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
  load(A0, from_memory(refused), nothing, HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
  load(B0, from_memory(refused), refused);
  load(BROKEN, from_memory(old), nothing, HSA_STATUS_ERROR_INVALID_AGENT);
  load(BROKEN, from_memory(other), other);
  Reader unseen;
  load(A0, (make_reader(old, &unseen), unseen), nothing, HSA_STATUS_ERROR_INVALID_CODE_OBJECT_READER);
  hsa_executable_t executable = load(B0, (make_reader(old, &unseen), unseen), old);

  auto load_program = core.hsa_executable_load_program_code_object_fn;
  auto load_deprecated = core.hsa_executable_load_code_object_fn;
  assert(load_program(executable, from_memory(old), NULL, NULL) == HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
  assert(load_program(executable, from_memory(other), NULL, NULL) == OK);
  assert(load_deprecated(executable, agent(A0), {1}, NULL) == HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS);
  assert(load_deprecated(executable, agent(B0), {1}, NULL) == OK);
}

int main(int, char **argv) {
  old = read_file("old.co"), other = read_file("other.co");
  for_a0 = read_file(argv[2]), for_b0 = read_file(argv[3]);
  fill_tables();
  void *tool = dlopen("./libhsa_hotswap_rocjitsu.so", RTLD_NOW);
  auto on_load = (bool (*)(HsaApiTable *, uint64_t, uint64_t, const char *const *))dlsym(tool, "OnLoad");
  auto on_unload = (void (*)())dlsym(tool, "OnUnload");
  assert(on_load(&root, 1, 0, NULL));

  if (!strcmp(argv[1], "threads")) {
    pthread_t threads[16];
    pthread_barrier_init(&start, NULL, 16);
    for (intptr_t index = 0; index < 16; index++)
      pthread_create(&threads[index], NULL, load_many, (void *)index);
    for (pthread_t thread : threads)
      pthread_join(thread, NULL);
  } else if (!strcmp(argv[1], "generic")) {
    load(A0, from_memory(for_b0), for_a0), load(STRICT, from_memory(for_b0), for_a0);
    load(B0, from_memory(for_b0), for_b0);
  } else if (!strcmp(argv[1], "failures")) {
    fail_loads();
    on_unload();
    core.version.minor_id = offsetof(CoreApiTable, hsa_executable_load_agent_code_object_fn);
    assert(!on_load(&root, 1, 0, NULL));
  } else {
    hsa_executable_t first = load(A0, any_reader(0), for_a0);
    on_unload();
    assert(!memcmp(&core, &pristine, sizeof core));
    // Loading twice must not make a hook call itself.
    assert(on_load(&root, 1, 0, NULL) && on_load(&root, 1, 0, NULL));
    hsa_executable_t second = load(A0, any_reader(1), for_a0);
    auto of_later_tool = core.hsa_code_object_reader_destroy_fn = [](Reader) { return OK; };
    on_unload();
    assert(core.hsa_code_object_reader_destroy_fn == of_later_tool);
    dlclose(tool);
    core.hsa_executable_destroy_fn(first), core.hsa_executable_destroy_fn(second);
  }
}
