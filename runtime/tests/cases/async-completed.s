; gfx1250. The copy has completed, so its address may be overwritten.
.text
.globl k
.p2align 8
.type k,@function
k:
  s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), 2
  global_load_async_to_lds_b32 v4, v[2:3], off
  s_wait_asynccnt 0
  v_mov_b32 v2, 0
  s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
