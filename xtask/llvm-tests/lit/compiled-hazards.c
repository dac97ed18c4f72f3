// What LLVM compiles has the waits and cures that LLVM knows of, so `check` must find none missing.
// The kinds that are allowed here are those that LLVM 22 does not know of. With its waits for the
// ALUs taken out, the same code must have the findings that they cured.

// DEFINE: %{gpu} =
// DEFINE: %{options} =
// DEFINE: %{clang} = %clang -target amdgcn-amd-amdhsa -mcpu=%{gpu} -nogpulib -nostdlib %{options}
// DEFINE: %{clean} = %{clang} %s -o %t.co && gfxpatch check %t.co --allow dual-forwarding,first-access,mode-write,replay
// LLVM forgets at a call and at a return which registers were read as lane masks.
// DEFINE: %{across_calls} = %{clang} %s -o %t.co && not gfxpatch check %t.co 2>&1 | %FileCheck %s
// DEFINE: %{cured} = gfxpatch rewrite --rules hazards %t.co -o %t.new && gfxpatch check %t.new \
// DEFINE:   && gfxpatch verify --rules hazards %t.co %t.new
// DEFINE: %{stripped} = %{clang} -S %s -o - | sed -E 's/s_(waitcnt_depctr|wait_alu|wait_xcnt) .*/s_nop 0/' > %t.s \
// DEFINE:   && %{clang} -w %t.s -o %t.co && not gfxpatch check %t.co 2>&1 | %FileCheck %s

// REDEFINE: %{gpu} = gfx1100
// REDEFINE: %{options} = -O2
// RUN: %{clean} && %{cured}
// REDEFINE: %{options} = -O0 -mwavefrontsize64
// RUN: %{across_calls} --check-prefix=CALLS-O0
// CALLS-O0: checked {{.*}} object: 4 mask-write{{$}}
// REDEFINE: %{options} = -O2 -mwavefrontsize64
// RUN: %{across_calls} --check-prefix=CALLS-O2
// CALLS-O2: checked {{.*}} object: 3 mask-write{{$}}
// RUN: %{stripped} --check-prefix=GFX11 && %{cured}
// GFX11: checked {{.*}} {{[1-9][0-9]+}} mask-write, {{.*}} partial-forwarding, {{.*}} trans-use

// REDEFINE: %{gpu} = gfx1201
// RUN: %{clean}
// REDEFINE: %{options} = -O2 -mllvm -amdgpu-sgpr-hazard-mem-wait-cull
// RUN: %{clean}
// REDEFINE: %{options} = -O3
// RUN: %{clean}
// RUN: %{stripped} --check-prefix=GFX12 && %{cured}
// GFX12: checked {{.*}} scalar-read

// REDEFINE: %{gpu} = gfx1250
// RUN: %{clean}
// RUN: %{stripped} --check-prefix=GFX1250 && %{cured}
// GFX1250: checked {{.*}} atomic-replay, {{.*}} {{([2-9]|[0-9][0-9])}} replay

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define GLOBAL __attribute__((address_space(1)))
#define LANE __builtin_amdgcn_workitem_id_x()

typedef float float4 __attribute__((ext_vector_type(4)));

static __attribute__((address_space(3), loader_uninitialized)) float tile[256];

__attribute__((noinline)) static float blend(float *flat, unsigned long key, float weight) {
    return key % 3 ? flat[key / 7] / weight : __builtin_sqrtf(weight) + flat[1];
}

KERNEL divergent(GLOBAL float *out, GLOBAL const int *keys, int count, float scale) {
    float sum = 0, low = scale;
    int steps = 1;
    for (int at = LANE; at < count; at += 64) {
        int key = keys[at];
        float value = key > steps ? sum : low;
        if (key & 1) {
            value = __builtin_amdgcn_rcpf(value) * scale;
            steps += key;
        } else if (key > 100) {
            break;
        }
        low = value < low ? value : low + steps;
        sum += value * low;
    }
    out[LANE] = sum + low;
}

KERNEL wide(GLOBAL unsigned long *data, GLOBAL double *ratios, unsigned long divisor) {
    unsigned long value = data[LANE], rounds = 0;
    while (value > divisor) {
        value = value & 1 ? value / divisor + rounds : value - data[value & 63];
        rounds++;
    }
    data[LANE] = value;
    ratios[LANE] /= (double)rounds;
}

KERNEL reduce(GLOBAL const float4 *in, GLOBAL int *total, GLOBAL _Float16 *halves) {
    float4 a = in[LANE], b = in[LANE + 256], c = in[LANE + 512];
    tile[LANE] = a.x * b.y + a.z * c.w + b.x * c.y + halves[LANE] * halves[LANE + 7];
    for (unsigned width = 128; width; width /= 2) {
        __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
        __builtin_amdgcn_s_barrier();
        if (LANE < width)
            tile[LANE] += tile[LANE + width];
    }
    halves[LANE] = tile[LANE];
    int before = __atomic_fetch_add(total + LANE, (int)tile[0], __ATOMIC_RELAXED);
    total[before] = __builtin_amdgcn_permlanex16(before, LANE, 1, 2, 0, 0);
}

KERNEL calls(GLOBAL float *data, int index) {
    float local[40];
    for (int at = 0; at < 40; at++)
        local[at] = data[at * LANE];
    data[LANE] = blend(local, LANE * index, local[index]) + blend((float *)data, index, 2);
}

KERNEL merge(GLOBAL int *out, int bias) {
    int value = LANE + bias;
    if (LANE < bias) {
        __asm__ volatile("" : "+v"(value));
        value *= 9;
    }
    int other = LANE ^ 5;
    __asm__ volatile("" : "+v"(other));
    out[0] = value + other;
}
