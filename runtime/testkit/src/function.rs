//! What a test says about one kernel or device function.

use std::sync::Arc;

/// A kernel or a device function. Copies share their text, which is assembled once.
#[derive(Debug, Clone, Default)]
pub struct Function {
    pub(crate) name: String,
    pub(crate) text: Arc<str>,
    pub(crate) is_kernel: bool,
    pub(crate) alignment: u64,
    pub(crate) is_local: bool,
    pub(crate) lacks_size: bool,
    pub(crate) lacks_symbol: bool,
    pub(crate) vgprs: Option<u32>,
    pub(crate) sgprs: Option<u32>,
    pub(crate) lanes: u32,
    pub(crate) user_sgprs: u32,
    pub(crate) prefetch_lines: u32,
    pub(crate) private_bytes: u32,
    pub(crate) has_dynamic_stack: bool,
    pub(crate) is_in_cu_mode: bool,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) revision: Option<String>,
}

/// A device function with a global, sized symbol.
pub fn function(name: impl Into<String>, text: impl Into<Arc<str>>) -> Function {
    Function { name: name.into(), text: text.into(), alignment: 4, ..Function::default() }
}

/// A kernel with 2 user SGPRs, workgroups of 256 lanes, and just the registers that it names.
pub fn kernel(name: impl Into<String>, text: impl Into<Arc<str>>) -> Function {
    Function { is_kernel: true, alignment: 256, lanes: 256, user_sgprs: 2, ..function(name, text) }
}

impl Function {
    /// The same code under another name.
    pub fn renamed(&self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// Starts it at a multiple of `alignment` bytes.
    pub fn aligned(self, alignment: u64) -> Self {
        Self { alignment, ..self }
    }

    /// Keeps its symbol out of `.dynsym`.
    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// Gives its symbol the size 0, as hand-written assembly does.
    pub fn without_size(self) -> Self {
        Self { lacks_size: true, ..self }
    }

    /// Gives it no function symbol. Assembly can still name it.
    pub fn without_symbol(self) -> Self {
        Self { lacks_symbol: true, ..self }
    }

    /// Sets `.vgpr_count`, and the allocation that holds as many.
    pub fn vgprs(self, count: u32) -> Self {
        Self { vgprs: Some(count), ..self }
    }

    /// Sets `.sgpr_count`.
    pub fn sgprs(self, count: u32) -> Self {
        Self { sgprs: Some(count), ..self }
    }

    /// Sets the size of the largest workgroup.
    pub fn lanes(self, lanes: u32) -> Self {
        Self { lanes, ..self }
    }

    /// Sets how many SGPRs hold arguments at the entry.
    pub fn user_sgprs(self, user_sgprs: u32) -> Self {
        Self { user_sgprs, ..self }
    }

    /// Sets INST_PREF_SIZE.
    pub fn prefetch_lines(self, prefetch_lines: u32) -> Self {
        Self { prefetch_lines, ..self }
    }

    /// Sets the fixed size of each lane's private segment.
    pub fn private_bytes(self, private_bytes: u32) -> Self {
        Self { private_bytes, ..self }
    }

    /// Says that its stack may grow past that size.
    pub fn dynamic_stack(self) -> Self {
        Self { has_dynamic_stack: true, ..self }
    }

    /// Keeps each workgroup to one CU, on a processor that otherwise gives it a WGP.
    pub fn cu_mode(self) -> Self {
        Self { is_in_cu_mode: true, ..self }
    }

    /// Sets `.cluster_dims`.
    pub fn cluster(self, dimensions: [u32; 3]) -> Self {
        Self { cluster: Some(dimensions), ..self }
    }

    /// Sets `.gfx1250_revision`.
    pub fn revision(self, revision: &str) -> Self {
        Self { revision: Some(revision.to_owned()), ..self }
    }
}
