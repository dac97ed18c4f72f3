//! Turns a checked [`Spec`] into the `generated` module of `gfxpatch-targets`, and the cargo features.
//! It also writes the C header.

mod descriptor;
mod header;
mod isa;
mod output;
mod registry;
mod rewriting;
mod waits;

use std::path::Path;

use anyhow::{Context, Result};
use gfxpatch_spec::Spec;

pub use output::Output;
pub use rewriting::manual::page as rules_page;

/// Generates everything that belongs in the crate at `runtime`. Nothing is written yet.
pub fn generate(spec: &Spec, runtime: &Path) -> Result<Output> {
    let mut output = Output::new(runtime.join("targets/src/generated"));
    output.add_rust("mod.rs", registry::targets(spec))?;
    for target in &spec.targets {
        let module = registry::module_name(target);
        output.add_rust(&format!("{module}/mod.rs"), registry::processors(target))?;
        output.add_rust(&format!("{module}/isa.rs"), isa::tables(target.isa))?;
        let layout = descriptor::layout(target.isa, &target.descriptor);
        output.add_rust(&format!("{module}/descriptor.rs"), layout)?;
        if let Some(waits) = &target.waits {
            output.add_rust(&format!("{module}/waits.rs"), waits::timing(target.isa, waits))?;
        }
        if let Some(rules) = &target.rewriting {
            output.add_rust(&format!("{module}/machine.rs"), rewriting::machine(&rules.machine))?;
            output.add_rust(
                &format!("{module}/rules.rs"),
                rewriting::rules(rules, target.waits.is_some()),
            )?;
            output.add_rust(
                &format!("{module}/scan.rs"),
                rewriting::scan::tables(target.isa, rules)?,
            )?;
        }
    }
    let read = |path: &Path| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    for (manifest, is_library) in [("Cargo.toml", true), ("targets/Cargo.toml", false)] {
        let manifest = runtime.join(manifest);
        let text = registry::with_features(spec, &read(&manifest)?, is_library)?;
        output.add(manifest, text);
    }
    let interface = read(&runtime.join("c/src/lib.rs"))?;
    output.add(runtime.join("c/include/gfxpatch.h"), header::declarations(&interface)?);
    Ok(output)
}
