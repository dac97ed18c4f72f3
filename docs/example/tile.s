// Sums the columns of a 64 x 32 tile of floats, one column for each lane of one wave.
// It is written for gfx1250 stepping B0, and has four things that stepping A0 cannot run.
//
//   clang-22 -target amdgcn-amd-amdhsa -mcpu=gfx1250 -nostdlib tile.s -o tile.co
//   llvm-objcopy-22 --remove-section=.comment tile.co

.amdgcn_target "amdgcn-amd-amdhsa--gfx1250"

.text
.globl sum_columns
.protected sum_columns
.p2align 8
.type sum_columns,@function
sum_columns:
  // 1. A write to MODE, with no v_nop before it.
  s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1

  // 2. A clause. The arguments are the two groups of a tensor descriptor, and a pointer.
  s_clause 2
  s_load_b256 s[8:15], s[0:1], 0x0
  s_load_b128 s[4:7], s[0:1], 0x20
  s_load_b64 s[2:3], s[0:1], 0x30
  s_wait_kmcnt 0

  // 3. A tensor load, whose descriptor may ask for a multicast.
  tensor_load_to_lds s[4:7], s[8:15]
  v_lshlrev_b32 v0, 2, v0
  v_mov_b32 v1, v0
  v_mov_b32 v4, 0
  s_mov_b32 s16, 32
  s_wait_tensorcnt 0

.Lnext_two_rows:
  // 4. A load from two addresses of LDS.
  ds_load_2addr_b32 v[2:3], v1 offset1:32
  s_sub_co_i32 s16, s16, 1
  s_cmp_lg_u32 s16, 0
  s_wait_dscnt 0
  v_add_nc_u32 v1, 0x100, v1
  v_add_f32 v4, v4, v2
  v_add_f32 v4, v4, v3
  s_cbranch_scc1 .Lnext_two_rows

  global_store_b32 v0, v4, s[2:3]
  s_endpgm
.size sum_columns, . - sum_columns

// Instruction fetch runs ahead of the last instruction.
.p2alignl 7, 0xbf9f0000
.fill 96, 4, 0xbf9f0000

.rodata
.p2align 6
.amdhsa_kernel sum_columns
  .amdhsa_group_segment_fixed_size 8192
  .amdhsa_kernarg_size 56
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_wavefront_size32 1
  .amdhsa_next_free_vgpr 5
  .amdhsa_next_free_sgpr 17
  .amdhsa_reserve_vcc 0
  .amdhsa_inst_pref_size 1
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.target: amdgcn-amd-amdhsa--gfx1250
amdhsa.kernels:
  - .name: sum_columns
    .symbol: sum_columns.kd
    .gfx1250_revision: B0
    .args:
      - { .name: shape, .offset: 0, .size: 32, .value_kind: by_value }
      - { .name: place, .offset: 32, .size: 16, .value_kind: by_value }
      - { .name: sums, .offset: 48, .size: 8, .value_kind: global_buffer, .address_space: global }
    .kernarg_segment_size: 56
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 8192
    .private_segment_fixed_size: 0
    .max_flat_workgroup_size: 32
    .wavefront_size: 32
    .sgpr_count: 17
    .vgpr_count: 5
.end_amdgpu_metadata
