// MODE is saved and restored in a kernel that never switches banks, so the banks stay known.

// RUN: %gfx1250 %s -o %t.co
// RUN: %llvm-objdump -d %t.co | %FileCheck --check-prefix=OLD %s
// RUN: gfxpatch-prove --object %t.co

// OLD: s_setreg_b32 hwreg(HW_REG_WAVE_MODE, 0, 23)
// OLD: ds_load_2addr_b32

kernel void k(global float *out) {
  local float row[256];
  int lane = __builtin_amdgcn_workitem_id_x();
  ulong environment = __builtin_amdgcn_get_fpenv();
  __builtin_amdgcn_s_setreg(1 | (3 << 11), 5);
  row[lane] = out[lane] * 3;
  __builtin_amdgcn_set_fpenv(environment);
  __builtin_amdgcn_s_barrier();
  out[lane] = row[lane + 1] + row[lane + 9];
}
