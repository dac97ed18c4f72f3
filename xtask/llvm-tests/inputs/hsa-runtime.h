// A stand-in for the HSA runtime, built against its real headers. It is C but for the header of the
// API table, which needs C++.

#include <assert.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <hsa/hsa_api_trace.h>
#include <hsa/hsa_ven_amd_loader.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define OK HSA_STATUS_SUCCESS
typedef hsa_code_object_reader_t Reader;

struct Bytes {
  char *data;
  size_t size;
};

static Bytes read_part(int file, size_t offset, size_t size) {
  Bytes bytes = {(char *)malloc(size), size};
  assert(pread(file, bytes.data, size, offset) == (ssize_t)size);
  return bytes;
}

static Bytes read_file(const char *path) {
  int file = open(path, O_RDONLY);
  return read_part(file, 0, lseek(file, 0, SEEK_END));
}

static bool same(Bytes a, Bytes b) { return a.size == b.size && !memcmp(a.data, b.data, a.size); }

// The runtime. Handles are addresses, so they are used again once freed.

struct Agent {
  const char *isa;
  int revision;
};
enum { CPU, A0, STRICT, B0, OTHER, BROKEN };
static const Agent agents[] = {{NULL, 0},
                               {"amdgcn-amd-amdhsa--gfx1250:xnack+", 0},
                               {"amdgcn-amd-amdhsa--gfx1250-strict", 0},
                               {"amdgcn-amd-amdhsa--gfx1250", 1},
                               {"amdgcn-amd-amdhsa--gfx1200", 0},
                               {"amdgcn-amd-amdhsa--gfx1250", -1}};
static hsa_agent_t agent(int index) { return {(uint64_t)&agents[index]}; }

struct Executable {
  Bytes loaded, expected;
};

static hsa_status_t make_reader(Bytes bytes, Reader *reader) {
  reader->handle = (uint64_t)memcpy(malloc(sizeof bytes), &bytes, sizeof bytes);
  return OK;
}

static hsa_status_t from_file_part(hsa_file_t file, size_t offset, size_t size, Reader *reader) {
  return make_reader(read_part(file, offset, size), reader);
}

static hsa_status_t load_reader(hsa_executable_t executable, Reader reader) {
  ((Executable *)executable.handle)->loaded = *(Bytes *)reader.handle;
  return OK;
}

static CoreApiTable core, pristine;
static HsaApiTable root;

static void fill_tables() {
  root.version = {HSA_API_TABLE_MAJOR_VERSION, sizeof root};
  root.core_ = &core;
  core.version = {HSA_CORE_API_TABLE_MAJOR_VERSION, sizeof core};
  core.hsa_iterate_agents_fn = [](auto visit, void *data) {
    for (int index = CPU; index < BROKEN; index++)
      visit(agent(index), data);
    return OK;
  };
  core.hsa_agent_get_info_fn = [](hsa_agent_t agent, hsa_agent_info_t attribute, void *out) {
    assert((int)attribute == HSA_AMD_AGENT_INFO_ASIC_REVISION);
    int revision = ((Agent *)agent.handle)->revision;
    return revision < 0 ? HSA_STATUS_ERROR : (*(uint32_t *)out = revision, OK);
  };
  core.hsa_agent_iterate_isas_fn = [](hsa_agent_t agent, auto visit, void *data) {
    const char *name = ((Agent *)agent.handle)->isa;
    if (name && visit({(uint64_t)name}, data) == OK)
      visit({(uint64_t)"amdgcn-amd-amdhsa--gfx12-5-generic"}, data);
    return OK;
  };
  core.hsa_isa_get_info_alt_fn = [](hsa_isa_t isa, hsa_isa_info_t attribute, void *out) {
    uint32_t length = strlen((char *)isa.handle);
    assert(attribute == HSA_ISA_INFO_NAME || attribute == HSA_ISA_INFO_NAME_LENGTH);
    attribute == HSA_ISA_INFO_NAME ? memcpy(out, (char *)isa.handle, length) : memcpy(out, &length, 4);
    return OK;
  };
  core.hsa_system_get_major_extension_table_fn = [](uint16_t, uint16_t, size_t size, void *out) {
    hsa_ven_amd_loader_1_03_pfn_t table = {};
    table.hsa_ven_amd_loader_code_object_reader_create_from_file_with_offset_size = from_file_part;
    return memcpy(out, &table, size), OK;
  };
  core.hsa_system_get_extension_table_fn = [](uint16_t extension, uint16_t major, uint16_t, void *out) {
    return pristine.hsa_system_get_major_extension_table_fn(extension, major, sizeof(hsa_ven_amd_loader_1_02_pfn_t), out);
  };
  core.hsa_code_object_reader_create_from_memory_fn = [](const void *data, size_t size, Reader *reader) {
    return make_reader({(char *)data, size}, reader);
  };
  core.hsa_code_object_reader_create_from_file_fn = [](hsa_file_t file, Reader *reader) {
    return from_file_part(file, 0, lseek(file, 0, SEEK_END), reader);
  };
  core.hsa_code_object_reader_destroy_fn = [](Reader reader) { return free((void *)reader.handle), OK; };
  core.hsa_executable_load_agent_code_object_fn = [](auto executable, auto, Reader reader, const char *options, auto) {
    assert(!strcmp(options, "options"));
    return load_reader(executable, reader);
  };
  core.hsa_executable_load_program_code_object_fn = [](auto executable, Reader reader, auto, auto) {
    return load_reader(executable, reader);
  };
  core.hsa_executable_load_code_object_fn = [](auto, auto, auto, auto) { return OK; };
  core.hsa_executable_destroy_fn = [](hsa_executable_t handle) {
    Executable *executable = (Executable *)handle.handle;
    assert(same(executable->loaded, executable->expected));
    return free(executable), OK;
  };
  pristine = core;
}
