// The C example builds against the generated header, and bad calls come back as statuses.

// RUN: rm -rf %t && mkdir %t && cd %t && cp %root/docs/example/tile.co old.co
// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib %root/xtask/llvm-tests/inputs/refused.s -o refused.co
// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1100 -nostdlib -DVGPRS=256 %root/xtask/llvm-tests/inputs/crowded.S -o full.co
// DEFINE: %{cc} = %clang -Wall -Wextra -Werror -pedantic -I%root/runtime/c/include -L%built -Wl,-rpath,%built
// RUN: %{cc} -std=c99 %root/runtime/c/examples/rewrite.c -lgfxpatch -o example
// RUN: %{cc} -x c++ -fsyntax-only -Qunused-arguments %root/runtime/c/include/gfxpatch.h
// RUN: ./example old.co new.co | %FileCheck %s
// RUN: gfxpatch rewrite old.co -o expected.co && cmp new.co expected.co
// CHECK: gfx1250: rewritten, {{.*}}1 ds2
// CHECK-NEXT: 4 sites in all

// RUN: %{cc} %s -lgfxpatch -o calls && ./calls 2>&1 | count 0

#include <assert.h>
#include <gfxpatch.h>
#include <stdio.h>
#include <string.h>

static char input[1 << 16];

static size_t load(const char *path) { return fread(input, 1, sizeof input, fopen(path, "rb")); }

static void fails(const void *bytes, size_t size, const char *rules, int status, const char *cause) {
  gfxpatch_result *result;
  assert(gfxpatch_rewrite(bytes, size, rules, NULL, 1, &result) == status);
  assert(strstr(gfxpatch_error(result), cause));
  assert(!gfxpatch_output(result) && !gfxpatch_output_size(result) && !*gfxpatch_report(result));
  gfxpatch_free(result);
}

int main(void) {
  size_t size = load("old.co");
  fails(NULL, size, NULL, GFXPATCH_BAD_ARGUMENT, "null");
  fails(input, size, "ds2,\xff", GFXPATCH_BAD_ARGUMENT, "unknown rule");
  fails(input, size / 2, NULL, GFXPATCH_BAD_INPUT, "truncated");
  fails(input, 0, NULL, GFXPATCH_BAD_INPUT, "no GPU code");
  assert(gfxpatch_rewrite(input, size, NULL, NULL, 1, NULL) == GFXPATCH_BAD_ARGUMENT);
  assert(!gfxpatch_output(NULL) && !*gfxpatch_error(NULL) && !gfxpatch_sites(NULL, NULL));
  gfxpatch_free(NULL);

  gfxpatch_result *result;
  assert(gfxpatch_rewrite(input, size, "DS2,clause", NULL, 0, &result) == GFXPATCH_OK);
  assert(gfxpatch_changed(result) && !*gfxpatch_error(result));
  assert(gfxpatch_sites(result, "ds2") == 1 && gfxpatch_sites(result, NULL) == 2);
  gfxpatch_free(result);

  size = load("refused.co");
  fails(input, size, NULL, GFXPATCH_REFUSED, "in stuck: `ds_storexchg_2addr_rtn_b32");
  assert(gfxpatch_rewrite(input, size, NULL, "ds2", 1, &result) == GFXPATCH_OK);
  assert(!gfxpatch_changed(result) && !memcmp(gfxpatch_output(result), input, size));
  assert(strstr(gfxpatch_report(result), "left unfixed"));
  gfxpatch_free(result);

  size = load("full.co");
  const int flags[] = {0, GFXPATCH_NO_SPILLS, 2};
  const int statuses[] = {GFXPATCH_OK, GFXPATCH_REFUSED, GFXPATCH_BAD_ARGUMENT};
  for (int index = 0; index < 3; index++) {
    int status = gfxpatch_rewrite_with_flags(input, size, "mad-overlap", NULL, 1, flags[index], &result);
    assert(status == statuses[index]);
    gfxpatch_free(result);
  }
}
