//! What the comparison runs on: small and large inputs, and some that nothing was tuned to.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xtask_support::corpus::{AITER, CUPY, JAX_PJRT, MAIN_TARGET, TRITON, objects_in};
use xtask_support::{capture, workspace};

use super::Programs;

pub struct Input {
    pub name: &'static str,
    pub target: &'static str,
    pub rules: &'static str,
    /// All in one folder.
    pub objects: Vec<PathBuf>,
}

pub fn all(programs: &Programs) -> Result<Vec<Input>> {
    let main = |name, objects| Input { name, target: MAIN_TARGET, rules: "b0-to-a0", objects };
    let mut inputs = vec![main("jax", JAX_PJRT.objects()?)];
    inputs
        .extend(by_size(JAX_PJRT.objects()?).pop().map(|largest| main("one-large", vec![largest])));
    for part in [AITER, TRITON].into_iter().filter(|part| !part.marker().exists()) {
        println!("NOT in the corpus, so not timed: {0} (cargo xtask corpus --{0})", part.name);
    }
    if AITER.marker().exists() {
        inputs.push(main("aiter", AITER.objects()?));
    }
    if TRITON.marker().exists() {
        let all = by_size(TRITON.objects()?);
        inputs.extend(all.get(all.len() / 2).map(|median| main("triton", vec![median.clone()])));
    }
    inputs.push(main("compiled", vec![compile(programs)?]));
    let target = "gfx1201";
    let largest =
        by_size(objects_in(&CUPY.folder(target))?).pop().context("the corpus lacks CuPy")?;
    inputs.push(Input { name: "cupy", target, rules: "hazards,prefetch", objects: vec![largest] });
    Ok(inputs)
}

fn size(file: &Path) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

fn by_size(mut objects: Vec<PathBuf>) -> Vec<PathBuf> {
    objects.sort_by_key(|object| size(object));
    objects
}

fn compile(programs: &Programs) -> Result<PathBuf> {
    let (mut clang, object) = (programs.llvm("clang"), xtask_support::sibling("kernels.co")?);
    clang
        .args(["-target", "amdgcn-amd-amdhsa", "-nogpulib", "-cl-no-stdinc", "-O3"])
        .arg(format!("-mcpu={MAIN_TARGET}"));
    capture(clang.arg(workspace().join("benches/kernels.cl")).arg("-o").arg(&object))?;
    Ok(object)
}

impl Input {
    pub fn copied_to(mut self, folder: &Path) -> Result<Self> {
        std::fs::create_dir(folder)?;
        for object in &mut self.objects {
            let copy = folder.join(object.file_name().context("an object has no name")?);
            std::fs::copy(std::mem::replace(object, copy.clone()), copy)?;
        }
        Ok(self)
    }

    pub fn folder(&self) -> &Path {
        self.objects.first().and_then(|object| object.parent()).unwrap_or(Path::new("."))
    }
}

impl fmt::Display for Input {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, target, rules, objects } = self;
        let (count, bytes) = (objects.len(), objects.iter().map(|it| size(it)).sum::<u64>());
        write!(
            formatter,
            "`{name}`: {bytes} bytes for {target} in {count} file(s), with `--rules {rules}`"
        )
    }
}
