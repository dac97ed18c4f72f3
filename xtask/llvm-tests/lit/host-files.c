// A program or library whose bundles outgrow their slots still runs, also after `strip`, and hands
// the runtime the new bundles. LLVM's tools read what was written.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib %root/xtask/llvm-tests/inputs/growing.s -o old.co
// RUN: %clang -target amdgcn-amd-amdhsa -mcpu=gfx1200 -nostdlib %root/xtask/llvm-tests/inputs/growing.s -o other.co
// RUN: gfxpatch rewrite old.co -o new.co

// DEFINE: %{ids} = host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx1250,hipv4-amdgcn-amd-amdhsa--gfx1200
// DEFINE: %{bundler} = clang-offload-bundler --type=o --bundle-align=4096 --targets=%{ids}
// RUN: %{bundler} --input=/dev/null --input=old.co --input=other.co --output=plain.bundle
// RUN: %{bundler} --input=/dev/null --input=old.co --input=other.co --output=packed.bundle --compress

// DEFINE: %{holds} = && %{bundler} --unbundle --output=host --output=got.co --output=rest.co --input
// DEFINE: %{same} = && cmp got.co new.co && cmp rest.co other.co
// DEFINE: %{run} = rm -f handed-0 handed-1 && env LD_LIBRARY_PATH=. ./program \
// DEFINE:   %{holds}=handed-0 %{same} %{holds}=handed-1 %{same}
// DEFINE: %{file} = program
// DEFINE: %{check} = gfxpatch rewrite %{file} --in-place && %{run} \
// DEFINE:   && %llvm-readelf -a %{file} 2>&1 | not grep -i warning: && cp %{file} once \
// DEFINE:   && gfxpatch rewrite %{file} --in-place && cmp %{file} once \
// DEFINE:   && strip %{file} 2>&1 | count 0 && %{run} \
// DEFINE:   && cp once %{file} && llvm-strip %{file} && %{run} \
// DEFINE:   && gfxpatch rewrite %{file} --in-place --rules entry && gfxpatch extract %{file} -o all \
// DEFINE:   && not cmp -s all/*_002.gfx1250.co new.co && env LD_LIBRARY_PATH=. ./program

// RUN: %clang -c -fPIC -g %s -o fat.o && %clang -c -fPIC -DRUNTIME %s -o main.o
// RUN: %clang fat.o main.o -pie -o program && %{check}
// RUN: %clang fat.o main.o -no-pie -fuse-ld=lld -o program && %{check}
// RUN: %clang fat.o main.o -pie -fuse-ld=lld -Wl,-z,pack-relative-relocs -o program && %{check}
// RUN: %clang fat.o main.o -static -fuse-ld=lld -o program && %{check}

// REDEFINE: %{file} = libfat.so
// RUN: %clang fat.o -shared -o libfat.so && %clang main.o -L. -lfat -o program && %{check}
// RUN: %clang fat.o -shared -fuse-ld=lld -o libfat.so && %{check}

// An object file is rewritten before it is linked, unless one of its bundles would have to move.
// RUN: not gfxpatch rewrite fat.o --dry-run 2>&1 | %FileCheck --check-prefix=LOST %s
// RUN: %clang -c -fPIC -DSINGLE %s -o single.o && gfxpatch rewrite single.o --in-place
// RUN: %clang single.o main.o -o program && %{run}
// LOST: no wrapper is known to point at it

// RUN: %python -m zipfile -c fixed.whl libfat.so && gfxpatch rewrite fixed.whl -o same && cmp fixed.whl same
// RUN: llvm-ar rc libfat.a fat.o && %python -m zipfile -c fat.whl fat.o
// RUN: not gfxpatch rewrite libfat.a fat.whl --dry-run 2>&1 | %FileCheck --check-prefix=SEALED %s
// RUN: gfxpatch extract fat.whl -o wheel && cmp wheel/fat_002.gfx1200.co other.co
// SEALED: libfat.a: GPU code in a static archive
// SEALED: fat.whl: GPU code in a zip archive

// RUN: %clang -DSECTION='".rodata"' %s main.o -o loose
// RUN: not gfxpatch rewrite loose --dry-run 2>&1 | %FileCheck --check-prefix=LOOSE %s
// LOOSE: GPU code in a host file's ordinary data

// RUN: llvm-offload-binary -o images --image=file=old.co,triple=amdgcn-amd-amdhsa,arch=gfx1250 \
// RUN:   --image=file=other.co,triple=amdgcn-amd-amdhsa,arch=gfx1200
// RUN: %clang -c -DRUNTIME -Xclang -fembed-offload-object=images %s -o embedded.o
// RUN: gfxpatch rewrite images embedded.o --in-place
// RUN: llvm-objcopy --dump-section=.llvm.offloading=section embedded.o && cmp section images
// RUN: llvm-offload-binary images --image=file=got.co,arch=gfx1250 --image=file=rest.co,arch=gfx1200 %{same}

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct wrapper {
  uint32_t magic, version;
  const char *bundle, *unused;
};

void __hipRegisterFatBinary(const struct wrapper *wrapper);
int data_is_intact(void);

#ifdef RUNTIME

static int count;

static uint64_t number(const char *at) {
  uint64_t value;
  return memcpy(&value, at, sizeof value), value;
}

// Saves the bundle that it is handed.
void __hipRegisterFatBinary(const struct wrapper *wrapper) {
  const char *bundle = wrapper->bundle, *entry = bundle + 32;
  uint64_t size = number(bundle + 8);
  if (wrapper->magic != 0x48495046 || (uintptr_t)bundle % 4096)
    abort();
  if (memcmp(bundle, "CCOB", 4))
    for (uint64_t left = number(bundle + 24); left--; entry += 24 + number(entry + 16))
      size = number(entry) + number(entry + 8);
  FILE *file = fopen(count++ ? "handed-1" : "handed-0", "wb");
  fwrite(bundle, 1, size, file);
  fclose(file);
}

int main(void) { return !(count == 2 && data_is_intact()); }

#else

#ifndef SECTION
#define SECTION ".hip_fatbin"
#endif
#define EMBED(name, file)                                                                          \
  __asm__(".pushsection " SECTION ",\"a\"\n.p2align 12\n" #name ": .incbin \"" file "\"\n.popsection")

// A library's wrapper reaches a global symbol and a local one through different relocations.
extern const char first[], second[];
__asm__(".globl first");
EMBED(first, "plain.bundle");
#ifdef SINGLE
#define second first
#else
EMBED(second, "packed.bundle");
#endif

__attribute__((section(".hipFatBinSegment"))) struct wrapper wrappers[] = {{0x48495046, 1, first},
                                                                           {0x48495046, 1, second}};

__attribute__((constructor)) static void start(void) {
  __hipRegisterFatBinary(&wrappers[0]);
  __hipRegisterFatBinary(&wrappers[1]);
}

static volatile int filled = 42, zeros[20000];
static __thread volatile int own_zeros[100];

int data_is_intact(void) {
  for (int index = 0; index < 20000; index++)
    if (zeros[index]++ || own_zeros[index % 100])
      return 0;
  return filled == 42;
}

#endif
