; gfx1250. The load is pending into a subroutine of Tensile's kind.
.text
.globl k
.p2align 8
.type k,@function
k:
  s_get_pc_i64 s[12:13]
  s_add_co_i32 s10, .Lsub, 4
  s_add_co_u32 s12, s12, s10
  s_add_co_ci_u32 s13, s13, 0
  global_load_b32 v4, v0, s[0:1]
  s_swap_pc_i64 s[14:15], s[12:13]
  s_endpgm
.Lsub:
  v_max_num_f32 v5, 0, v4
  s_set_pc_i64 s[14:15]
  s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 32
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
