// Prints the seconds that the C library or the HSA tool takes for some objects, first call included.
// Loading the shared library and reading the files are left out.
//
// usage: embedded c|hsa LIBRARY FILE...

#include <chrono>
#include <vector>

#include "../runtime/c/include/gfxpatch.h"
#include "../xtask/llvm-tests/inputs/hsa-runtime.h"

template <typename Work> static void time_all(const std::vector<Bytes> &objects, Work work) {
  auto start = std::chrono::steady_clock::now();
  for (Bytes object : objects)
    work(object);
  printf("%.7f\n", std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

int main(int count, char **arguments) {
  assert(count > 3);
  void *library = dlopen(arguments[2], RTLD_NOW);
  assert(library);
  std::vector<Bytes> objects;
  for (int index = 3; index < count; index++)
    objects.push_back(read_file(arguments[index]));

  if (!strcmp(arguments[1], "c")) {
    auto rewrite = (decltype(&gfxpatch_rewrite))dlsym(library, "gfxpatch_rewrite");
    auto release = (decltype(&gfxpatch_free))dlsym(library, "gfxpatch_free");
    time_all(objects, [&](Bytes object) {
      gfxpatch_result *result;
      assert(rewrite(object.data, object.size, NULL, NULL, 1, &result) == GFXPATCH_OK);
      release(result);
    });
    return 0;
  }
  fill_tables();
  auto on_load = (bool (*)(HsaApiTable *, uint64_t, uint64_t, const char *const *))dlsym(library, "OnLoad");
  assert(on_load(&root, 1, 0, NULL));
  time_all(objects, [](Bytes object) {
    Reader reader;
    hsa_executable_t executable = {(uint64_t)new Executable()};
    assert(core.hsa_code_object_reader_create_from_memory_fn(object.data, object.size, &reader) == OK);
    assert(core.hsa_executable_load_agent_code_object_fn(executable, agent(A0), reader, "options", NULL) == OK);
    assert(core.hsa_code_object_reader_destroy_fn(reader) == OK);
  });
}
