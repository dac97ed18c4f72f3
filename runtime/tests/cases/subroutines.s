; gfx1250. Tensile calls one of several subroutines inside the kernel.
.text
.globl k
.p2align 8
.type k,@function
k:
  s_cbranch_scc0 .Lsecond
  s_get_pc_i64 s[12:13]
  s_add_co_i32 s10, .Lrelu, 4
  s_add_co_u32 s12, s12, s10
  s_add_co_ci_u32 s13, s13, 0
  s_branch .Lgo
.Lsecond:
  s_get_pc_i64 s[12:13]
  s_add_co_i32 s10, .Lneg, 4
  s_add_co_u32 s12, s12, s10
  s_add_co_ci_u32 s13, s13, 0
.Lgo:
  .rept 40000
  v_add_nc_u32 v4, v4, v5
  .endr
  ds_load_2addr_b32 v[2:3], v1 offset1:3
  s_wait_dscnt 0
  .rept 40000
  v_add_nc_u32 v4, v4, v5
  .endr
  s_swap_pc_i64 s[14:15], s[12:13]
  global_store_b32 v0, v4, s[0:1]
  s_endpgm
.Lrelu:
  v_max_num_f32 v4, 0, v4
  s_set_pc_i64 s[14:15]
.Lneg:
  v_sub_f32 v4, 0, v4
  s_set_pc_i64 s[14:15]
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
