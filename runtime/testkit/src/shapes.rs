//! gfx1250 objects of any size, in the shapes that make a rewriter slow.

use crate::{Builder, Function, Pointer, address_of, function, kernel};

/// Two words, which become five.
const SITE: &str = "ds_store_2addr_b32 v0, v1, v2 offset1:1";
const RETURN: &str = "s_set_pc_i64 s[30:31]";
const SCALARS: usize = 106;

/// A kind of object. Its first kernel is `k0`, which runs to its end.
#[derive(Clone, Copy)]
pub struct Shape {
    /// One word.
    pub name: &'static str,
    /// What its size counts.
    pub unit: &'static str,
    /// The size that gfxpatch promises to handle.
    pub full_size: usize,
    /// The object of a given size.
    pub build: fn(usize) -> Builder,
}

/// Every shape.
pub const SHAPES: [Shape; 5] = [
    Shape { name: "huge-kernel", unit: "bytes", full_size: 4 << 20, build: huge_kernel },
    Shape { name: "tiny-kernels", unit: "kernels", full_size: 100_000, build: tiny_kernels },
    Shape { name: "tiny-functions", unit: "functions", full_size: 100_000, build: tiny_functions },
    Shape { name: "run-on-kernels", unit: "kernels", full_size: 80_000, build: run_on_kernels },
    Shape { name: "library", unit: "bytes", full_size: 750_000_000, build: library },
];

fn gfx1250() -> Builder {
    Builder::named("gfx1250")
}

/// A site in every four instructions, and no free scalar register. Each block of 512 bytes has a
/// near branch, and one that only just reaches and so will need islands.
fn huge_kernel(bytes: usize) -> Builder {
    const BLOCK: usize = 512;
    const FAR: usize = 250;
    let blocks = bytes / BLOCK;
    let each_scalar = |line: fn(usize) -> String| (0..SCALARS).map(line).collect::<String>();
    let mut text = each_scalar(|number| format!("s_mov_b32 s{number}, {number}\n"));
    text += "s_cmp_eq_u32 s1, s2\n";
    for block in 0..blocks {
        let far =
            if block % 2 == 0 { (block + FAR).min(blocks) } else { block.saturating_sub(FAR) };
        // Only one far branch is taken, and it leads forward.
        let condition = if block == 2 { "scc0" } else { "scc1" };
        text += &format!(
            "b{block}: s_cbranch_{condition} b{far}\n s_cbranch_scc1 b{}\n v_not_b32 v1, v8
             .rept 25\n {SITE}\n v_add_nc_u32 v8, 1, v8\n v_not_b32 v7, v7\n v_not_b32 v2, v7\n .endr\n",
            block + 1
        );
    }
    text += &format!("b{blocks}:\n");
    text += &each_scalar(|number| format!("v_add_nc_u32 v8, s{number}, v8\n"));
    gfx1250().kernel("k0", text + "s_endpgm")
}

fn copies(one: Function, prefix: &str, count: usize) -> impl Iterator<Item = Function> {
    (0..count).map(move |number| one.renamed(format!("{prefix}{number}")))
}

/// Every other kernel outgrows the 256 bytes that its alignment gives it.
fn tiny_kernels(count: usize) -> Builder {
    let sizes = [1, 16].map(|sites| kernel("", format!(".fill {sites}, {SITE}\n s_endpgm")));
    gfx1250().with_all((0..count).map(|number| sizes[number % 2].renamed(format!("k{number}"))))
}

/// Each kernel runs on into the next, and its patch needs an SGPR to keep the mask in.
fn run_on_kernels(count: usize) -> Builder {
    let text = "tensor_load_to_lds s[0:3], s[4:11]\n v_add_nc_u32 v8, s4, v8";
    gfx1250().with_all(copies(kernel("", text), "k", count)).kernel("last", "s_endpgm")
}

fn call_through(pointer: &str) -> String {
    format!(
        "{}\n s_load_b64 s[20:21], s[20:21], 0\n s_wait_kmcnt 0\n s_swap_pc_i64 s[30:31], s[20:21]\n",
        address_of(20, pointer)
    )
}

fn with_pointers(builder: Builder, functions: usize) -> Builder {
    (0..functions).fold(builder, |builder, number| {
        builder.pointer(&format!("p{number}"), Pointer::Relative, &format!("f{number}"))
    })
}

/// Device functions of 24 bytes with no gap between them. Each grows, and has its address taken.
fn tiny_functions(count: usize) -> Builder {
    let text = format!(
        "s_mov_b64 s[20:21], 1\n v_not_b32 v1, v8\n {SITE}\n v_add_nc_u32 v8, s20, v8\n {RETURN}"
    );
    let calls = [0, count / 2, count - 1].map(|number| call_through(&format!("p{number}")));
    let builder = gfx1250().with(kernel("k0", calls.concat() + "s_endpgm").vgprs(16));
    with_pointers(builder.with_all(copies(function("", text), "f", count)), count)
}

/// About 700 bytes of ordinary code with twelve branches and two sites, of which one grows.
fn stretch(times: usize) -> String {
    let work = "
        .rept 4
        s_cbranch_execz 1
        v_not_b32 v7, v7
        v_add_nc_u32 v8, 0x1234, v8
        s_add_co_i32 s4, s4, 1
        v_add3_u32 v3, v7, v8, v8
        v_add_nc_u32 v1, v3, v8
        s_mov_b32 s5, 0x12345
        v_not_b32 v2, v1
        v_add3_u32 v4, v1, v2, v3
        v_add_nc_u32 v8, s5, v4
        v_not_b32 v5, v8
        .endr";
    format!(".rept {times}\n s_clause 0\n {SITE}\n .rept 3{work}\n .endr\n .endr\n")
}

/// Kernels of 3 to 50 KB, each after four device functions of 1 to 3 KB, which it calls through a
/// table of pointers.
fn library(bytes: usize) -> Builder {
    /// The mean size of a kernel and its functions, with their symbols and metadata.
    const GROUP: usize = 24_000;
    let functions = [1, 2, 4, 1]
        .map(|times| function("", format!("s_mov_b64 s[20:21], 0\n {}{RETURN}", stretch(times))));
    let kernels = [2, 4, 32, 8].map(|times| {
        let half = |pointer| stretch(times) + &call_through(pointer);
        kernel("", half("p1") + &half("p2") + "s_endpgm").vgprs(16)
    });
    let groups = bytes.div_ceil(GROUP);
    let parts = (0..groups).flat_map(|group| {
        let named =
            functions.iter().zip(4 * group..).map(|(one, at)| one.renamed(format!("f{at}")));
        named.chain([kernels[group % 4].renamed(format!("k{group}"))])
    });
    with_pointers(gfx1250().with_all(parts), 4 * groups)
}
