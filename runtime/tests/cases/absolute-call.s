; gfx1250. The call goes to a fixed address, which must keep its instruction.
.text
.globl k
.p2align 8
.type k,@function
k: s_swap_pc_i64 s[0:1], 0x1010
  ds_load_2addr_b32 v[0:1], v2 offset1:1
  s_endpgm
.size k,.-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 3
.amdhsa_next_free_sgpr 2
.end_amdhsa_kernel
