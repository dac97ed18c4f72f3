//! Demangles the names of kernels, and chooses kernels by them.

use std::fmt;

use anyhow::bail;

/// A name of a few hundred bytes can stand for gigabytes.
const LONGEST_DEMANGLED: usize = 1 << 16;

/// `[--kernel PATTERN]`.
#[derive(clap::Args, Clone, Default)]
pub struct KernelFilter {
    /// Take only functions whose name, mangled or not, holds this; `*` stands for any text
    #[arg(long, value_name = "PATTERN")]
    pub kernel: Option<String>,
}

impl KernelFilter {
    /// Whether the symbol is chosen. Letter case does not matter.
    pub fn takes(&self, symbol: &str) -> bool {
        let Some(pattern) = self.kernel.as_deref().map(str::to_lowercase) else { return true };
        let matches = |name: &str| {
            let name = name.to_lowercase();
            let mut pieces = pattern.split('*');
            pieces.try_fold(&*name, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
        };
        matches(symbol) || demangle(symbol).is_some_and(|name| matches(&name))
    }

    /// For the end of a walk: fails if there is a pattern, and it has not matched.
    pub fn account(&self, has_matched: bool) -> anyhow::Result<()> {
        match &self.kernel {
            Some(pattern) if !has_matched => bail!("no kernel or function matches `{pattern}`"),
            _ => Ok(()),
        }
    }
}

/// The C++ name that `symbol` stands for.
pub fn demangle(symbol: &str) -> Option<String> {
    // A C name such as `f` is also the mangling of a type.
    let symbol = symbol.starts_with("_Z").then_some(symbol)?;
    let limits = cpp_demangle::ParseOptions::default().recursion_limit(256);
    let parsed = cpp_demangle::Symbol::new_with_options(symbol, &limits).ok()?;
    let mut name = Bounded(String::new());
    let limits = cpp_demangle::DemangleOptions::new().recursion_limit(256);
    parsed.structured_demangle(&mut name, &limits).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST_DEMANGLED { Err(fmt::Error) } else { Ok(()) }
    }
}
