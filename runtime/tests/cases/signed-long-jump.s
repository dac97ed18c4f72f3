; gfx1250. Tensile's long jump tests the sign of a constant.
.text
.globl k
.p2align 8
.type k,@function
k:
  s_cbranch_scc0 .Lon
  s_get_pc_i64 s[8:9]
  s_add_co_i32 s10, .Lfar, 4
  s_cmp_ge_i32 s10, 0
  s_cbranch_scc1 .Lplus
  s_abs_i32 s10, s10
  s_sub_co_u32 s8, s8, s10
  s_sub_co_ci_u32 s9, s9, 0
  s_set_pc_i64 s[8:9]
.Lplus:
  s_add_co_u32 s8, s8, s10
  s_add_co_ci_u32 s9, s9, 0
  s_set_pc_i64 s[8:9]
.Lon:
  .rept 40000
  v_add_nc_u32 v4, v4, v5
  .endr
  ds_load_2addr_b32 v[2:3], v1 offset1:3
  s_wait_dscnt 0
  .rept 40000
  v_add_nc_u32 v4, v4, v5
  .endr
.Lfar:
  s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
