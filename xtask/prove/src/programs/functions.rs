//! Kernels, symbols, and the order of the file.

use super::Program;
use super::writer::{Pair, SGPR_PAIRS, Writer, note, note_pair};

const BANK: u32 = 256;
const STACK_BYTES: u32 = 128;

/// What a kernel asks for.
struct Kernel {
    name: String,
    vgprs: u32,
    lanes: u32,
}

impl Writer<'_> {
    pub fn program(mut self) -> Program {
        let mut kernels = Vec::new();
        let mut chain = |this: &mut Self| this.kernel_chain(&mut kernels);
        let mut pieces = vec![self.part(&mut chain)];
        pieces.extend(self.random.one_in(3).then(|| self.part(&mut chain)));
        for callee in std::mem::take(&mut self.callees) {
            pieces.insert(self.random.below(pieces.len() as u32 + 1) as usize, callee.source);
        }
        let mut text = format!(".text\n{}", pieces.concat());
        let padding = ".p2align 7\n.rept 96\ns_code_end\n.endr\n";
        text +=
            &self.part(|this| if this.random.one_in(2) { padding.into() } else { String::new() });
        text += &self.data;
        let stack = STACK_BYTES * u32::from(self.has_stack);
        text.extend(kernels.iter().map(|kernel| descriptor(kernel, stack)));
        text += &self.part(|this| {
            if this.random.one_in(4) { String::new() } else { metadata(&kernels, stack) }
        });
        // An exported function whose only call is dead code has callers that are not known.
        let is_kept = |line: &&str| {
            let exports = line.starts_with(".globl f") || line.starts_with(".protected f");
            !(line.is_empty() || exports && self.has_known_targets)
        };
        let lines = text.lines().map(str::trim).filter(is_kept);
        let targets =
            if self.has_known_targets { "All targets are" } else { "Not all targets are" };
        let source =
            lines.fold(format!("; gfx1250. {targets} known.\n"), |all, line| all + line + "\n");
        let Self { shapes, has_known_targets, parts, .. } = self;
        Program { source, shapes, has_known_targets, parts }
    }

    /// A whole function, with its tails.
    pub fn function(&mut self, name: &str, text: &str, is_kernel: bool) -> String {
        let [inside, outside] = std::mem::take(&mut self.tails);
        if name.starts_with(".L") {
            self.shape("a device function without a symbol");
            return format!("{name}:\n{text}{inside}{outside}");
        }
        let is_global = is_kernel || self.random.one_in(2);
        let binding = format!(".globl {name}\n.protected {name}\n");
        let size = format!(".size {name}, .-{name}\n");
        format!(
            "{}.p2align {}\n.type {name},@function\n{name}:\n{text}{inside}{}{outside}",
            if is_global { &binding } else { "" },
            if is_kernel { 8 } else { 2 },
            if self.random.one_in(6) { "" } else { &size },
        )
    }

    /// Kernels of which each but the last runs on into the next. Each may name only the VGPRs that
    /// all before it have too.
    fn kernel_chain(&mut self, kernels: &mut Vec<Kernel>) -> String {
        let (mut text, mut usable) = (String::new(), BANK);
        for left in (0..self.random.pick(&[1, 1, 1, 2, 2, 3])).rev() {
            let vgprs = self.random.pick(&[16, 16, 32, 48, 128]);
            usable = usable.min(vgprs);
            let name = self.name("k");
            text += &self.kernel(&name, usable, left > 0);
            let vgprs = vgprs + BANK * u32::from(self.has_banks);
            let is_full = vgprs == 128 && self.random.one_in(2);
            self.shapes.extend(is_full.then_some("an allocation that cannot grow"));
            kernels.push(Kernel { name, vgprs, lanes: if is_full { 1024 } else { 256 } });
        }
        text
    }

    fn kernel(&mut self, name: &str, vgprs: u32, runs_on: bool) -> String {
        let mut text = self.block();
        if self.is_large {
            // A prologue that lies far away may take any SGPR that a launch leaves undefined.
            let kept = Pair::all(self.kept).map(|pair| format!("s_mov_b64 {pair}, s[2:3]\n"));
            text.insert_str(0, &String::from_iter(kept));
            text += &self.part(Self::between_walls);
        }
        text += &self.part(Self::read_sgprs);
        text += "global_store_b32 v3, v8, s[0:1]\n";
        text += &self.part(|this| this.read_vgprs(vgprs));
        if !runs_on {
            return self.function(name, &(text + "s_endpgm\n"), true);
        }
        self.shape("kernels that run on into each other");
        let on = self.label();
        text += "s_wait_storecnt 0\ns_wait_xcnt 0\n";
        let tails = std::mem::take(&mut self.tails).concat();
        if !tails.is_empty() || self.random.one_in(2) {
            text += &format!("{}s_cbranch_scc1 {on}\ns_endpgm\n{tails}{on}:\n", self.condition());
        }
        self.function(name, &text, true)
    }

    /// Makes the kept SGPRs live. If all outside the pool are kept, it names or reads those too.
    fn read_sgprs(&mut self) -> String {
        let mut text = String::from_iter(Pair::all(self.kept).map(note_pair)) + &note("s8");
        if (self.kept | self.pool) & SGPR_PAIRS == SGPR_PAIRS {
            self.shape("no SGPR that is never named");
            text.extend((0..16).chain(104..106).map(|number| note(format!("s{number}"))));
            // To read an address as a number pins its function.
            let is_live = self.random.one_in(2) && !self.is_large;
            text.extend(Pair::all(self.pool & SGPR_PAIRS).map(|pair| match is_live {
                true => format!("s_cmp_eq_u64 {pair}, 0\n"),
                false => format!("s_mov_b64 {pair}, 0\n"),
            }));
        }
        text
    }

    /// Makes none of the first `count` VGPRs live, or the last few, or all.
    fn read_vgprs(&mut self, count: u32) -> String {
        let store = |first| format!("global_store_b128 v3, v[{first}:{}], s[0:1]\n", first + 3);
        match self.random.below(3) {
            0 => String::new(),
            1 => store(count - 4),
            _ => {
                self.shape("every VGPR live");
                let stores = (0..count).step_by(4).filter(|&first| first != 4).map(store);
                // These may hold addresses, which are no results.
                let rest = if self.is_large { "" } else { "v_cmp_eq_u64 vcc_lo, v[4:5], v[6:7]\n" };
                String::from_iter(stores) + rest
            }
        }
    }
}

fn descriptor(Kernel { name, vgprs, .. }: &Kernel, stack: u32) -> String {
    format!(
        ".rodata\n.p2align 6\n.amdhsa_kernel {name}\n.amdhsa_user_sgpr_count 16
         .amdhsa_next_free_vgpr {vgprs}\n.amdhsa_next_free_sgpr 106
         .amdhsa_private_segment_fixed_size {stack}\n.amdhsa_enable_private_segment {}
         .end_amdhsa_kernel\n",
        u32::from(stack > 0)
    )
}

fn metadata(kernels: &[Kernel], stack: u32) -> String {
    let entry = |Kernel { name, vgprs, lanes }: &Kernel| {
        format!(
            "- {{.name: {name}, .symbol: {name}.kd, .vgpr_count: {vgprs}, .sgpr_count: 106, \
             .kernarg_segment_size: 0, .kernarg_segment_align: 8, .group_segment_fixed_size: 0, \
             .private_segment_fixed_size: {stack}, .wavefront_size: 32, \
             .max_flat_workgroup_size: {lanes}}}\n"
        )
    };
    format!(
        ".amdgpu_metadata\n---\namdhsa.version: [1, 2]\namdhsa.target: amdgcn-amd-amdhsa--gfx1250
         amdhsa.kernels:\n{}...\n.end_amdgpu_metadata\n",
        String::from_iter(kernels.iter().map(entry))
    )
}
