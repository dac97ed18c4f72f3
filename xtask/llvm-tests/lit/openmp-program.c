// A program that LLVM has wrapped around an offload binary is handed the whole new image.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib %root/xtask/llvm-tests/inputs/growing.s -o old.co
// RUN: gfxpatch rewrite old.co -o new.co && cat new.co new.co > expected
// RUN: llvm-offload-binary -o image --image=file=old.co,triple=amdgcn-amd-amdhsa,arch=gfx1250,kind=openmp
// RUN: llvm-offload-wrapper --kind=openmp image image -o wrapper.bc

// DEFINE: %{link} = %clang -Wno-override-module %s wrapper.bc -o program
// DEFINE: %{check} = gfxpatch rewrite program --in-place && strip program && ./program | cmp - expected
// RUN: %{link} -fPIE -pie && %{check}
// RUN: %{link} -fPIE -pie -fuse-ld=lld && %{check}
// RUN: %{link} -no-pie && %{check}

#include <stdio.h>

struct image {
  const char *start, *end;
  void *entries[2];
};

struct descriptor {
  int count;
  struct image *images;
};

void __tgt_register_lib(struct descriptor *descriptor) {
  for (struct image *it = descriptor->images; it < descriptor->images + descriptor->count; it++)
    fwrite(it->start, 1, it->end - it->start, stdout);
}

void __tgt_unregister_lib(struct descriptor *descriptor) {}

int main(void) { return 0; }
