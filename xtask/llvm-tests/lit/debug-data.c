// Lines, scopes, variables and frames stay true in each form that clang writes them in, while
// functions grow, change places and leave jumps behind.

// DEFINE: %{cc} = %clang -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nogpulib -nostdlib %s -o %t
// DEFINE: %{check} = %check-debug %t entry | %FileCheck %s
// RUN: %{cc} -g -O0 && %{check}
// RUN: %{cc} -g -O2 -gdwarf-aranges -gpubnames -fdebug-macro && %{check}
// RUN: %{cc} -gdwarf-4 -O0 -gdwarf-aranges && %{check}
// RUN: %{cc} -gdwarf-4 -O2 -ffunction-sections && %{check}
// RUN: %{cc} -gdwarf-3 -O2 && %{check}
// RUN: %{cc} -g -O2 -Wl,--emit-relocs
// RUN: gfxpatch rewrite %t -o %t.new 2>&1 | %FileCheck --check-prefix=RELOCATIONS %s
// RUN: %{cc} -gdwarf-4 -O2 -fasynchronous-unwind-tables -Wl,--eh-frame-hdr && %{check}

// CHECK: instructions: {{[1-9][0-9]+}} moved, {{[1-9][0-9]+}} with a line, {{[1-9][0-9]+}} in a range, {{[1-9][0-9]+}} in a frame

// RELOCATIONS-NOT: dropped .debug
// RELOCATIONS:     dropped .rela.text

// The jump of a function has a frame of its own, so the tables outgrow their place.
// RUN: gfxpatch rewrite %t -o %t.new
// RUN: %llvm-readelf --segments --syms %t.new > %t.text
// RUN: %llvm-readelf --unwind %t.new >> %t.text 2>&1
// RUN: %FileCheck < %t.text --check-prefix=TABLE --implicit-check-not=warning %s
// TABLE:     GNU_EH_FRAME {{[^ ]+}} 0x[[#%x,HEADER:]]
// TABLE-DAG: [[#%.16x,BODY:]] {{.*}} sum.moved
// TABLE:     Address: 0x[[#HEADER]]
// TABLE:     initial_location: 0x[[#%x,BODY]]
// TABLE-NEXT: address: 0x[[#%x,ENTRY:]]
// TABLE:     [0x[[#ENTRY]]] FDE
// TABLE-NEXT: initial_location: 0x[[#%x,BODY]]

// Compressed data cannot be read, and is dropped.
// RUN: %{cc} -g -O2 -Wl,--compress-debug-sections=zlib
// RUN: gfxpatch rewrite %t -o %t.new 2>&1 | %FileCheck --check-prefix=COMPRESSED %s
// RUN: llvm-dwarfdump --verify %t.new
// COMPRESSED: dropped .debug_info

#define LDS __attribute__((address_space(3)))

static inline __attribute__((always_inline)) float product(LDS float *row, int at) {
  float left = row[at], right = row[at + 3];
  return left * right;
}

__attribute__((noinline)) float sum(LDS float *row) {
  float result;
  // Unoptimised code has no site otherwise.
  __asm__ volatile("ds_store_2addr_b32 %0, %1, %1 offset1:1" : : "v"(row), "v"(row[0] + row[7]));
  result = row[1];
  return result;
}

__attribute__((noinline)) float search(LDS float *row, int count) {
  float total = 0;
  for (int step = 0; step < count; step++) {
    float term = product(row, step * 7);
    if (term > 3)
      goto found;
    total += term + sum(row + step);
  }
  total *= 2;
found:
  return total;
}

static int calls;

__attribute__((amdgpu_kernel)) void first(float *out, LDS float *row, int count) {
  int lane = __builtin_amdgcn_workitem_id_x();
  float own = product(row, lane);
  out[lane] = search(row + lane, count) + own + calls++;
}

__attribute__((amdgpu_kernel)) void second(float *out, LDS float *row) {
  *out = product(row, 5) - sum(row);
}
