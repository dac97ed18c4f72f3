//! `cargo xtask gen`.

use std::path::Path;

use anyhow::{Result, bail};
use gfxpatch_spec::Spec;

#[derive(clap::Args)]
pub struct Options {
    /// Write nothing, and fail if a generated file is out of date
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    // Messages then show short paths.
    std::env::set_current_dir(crate::workspace())?;
    let spec = Spec::load(Path::new(crate::SPEC))?;
    let mut output = gfxpatch_codegen::generate(&spec, Path::new("runtime"))?;
    output.add("docs/rules.md".into(), gfxpatch_codegen::rules_page(&spec));
    if options.check {
        let stale: Vec<_> = output.stale().iter().map(|path| path.display().to_string()).collect();
        if !stale.is_empty() {
            bail!("out of date: {}\nrun `cargo xtask gen`", stale.join(", "));
        }
    } else {
        for path in output.write()? {
            eprintln!("updated {}", path.display());
        }
    }
    Ok(())
}
