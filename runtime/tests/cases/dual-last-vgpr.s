; gfx1250. Beside a 64-bit first half, the second half misreads the last allocated VGPR (llvm/llvm-project 224741).
.text
.globl k
.p2align 8
.type k,@function
k:
  v_dual_add_f64 v[0:1], v[4:5], v[8:9] :: v_dual_add_f32 v2, v15, v6
  s_endpgm
.size k, .-k
.rodata
.p2align 6
.amdhsa_kernel k
.amdhsa_next_free_vgpr 16
.amdhsa_next_free_sgpr 32
.end_amdhsa_kernel
