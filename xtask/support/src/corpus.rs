//! The real code objects, laid out as `corpus/<target>/<part>/*.co`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

/// The objects that come from one source.
#[derive(Clone, Copy)]
pub struct Part {
    /// Its folder. For a wheel, this is also the package's name.
    pub name: &'static str,
    /// The wheel's version or the repository's commit.
    pub version: &'static str,
    /// How many objects it has for [`MAIN_TARGET`], if that is pinned.
    pub count: Option<usize>,
}

/// The target that is rewritten.
pub const MAIN_TARGET: &str = "gfx1250";
/// The targets whose objects are kept.
pub const TARGETS: [&str; 5] = ["gfx1100", "gfx1151", "gfx1200", "gfx1201", MAIN_TARGET];

/// JAX's runtime library: large objects with thousands of kernels.
pub const JAX_PJRT: Part = Part { name: "jax-rocm7-pjrt", version: "0.12.0", count: Some(45) };
/// JAX's own kernels, some of which call functions.
pub const JAX_PLUGIN: Part = Part { name: "jax-rocm7-plugin", version: "0.12.0", count: Some(4) };
/// CuPy, which has the other targets only.
pub const CUPY: Part = Part { name: "cupy-rocm-7-0", version: "14.2.0", count: Some(0) };
/// The hand-written kernels of ROCm/aiter.
pub const AITER: Part =
    Part { name: "aiter", version: "e4048607a535ace3a2b51ded31b1c8c2d45c0879", count: Some(38) };
/// Whatever Triton kernels the developer brings.
pub const TRITON: Part = Part { name: "triton", version: "local", count: None };

/// The corpus folder, which git ignores.
pub fn root() -> PathBuf {
    crate::workspace().join("corpus")
}

impl Part {
    /// Where its objects for a target lie.
    pub fn folder(&self, target: &str) -> PathBuf {
        root().join(target).join(self.name)
    }

    /// The file that is written once the whole part is there.
    pub fn marker(&self) -> PathBuf {
        root().join(format!(".{}-{}.done", self.name, self.version))
    }

    /// Its objects for [`MAIN_TARGET`], by name. Fails unless all are there.
    pub fn objects(&self) -> Result<Vec<PathBuf>> {
        let name = self.name;
        ensure!(self.marker().exists(), "the corpus lacks {name}: run `cargo xtask corpus`");
        let objects = objects_in(&self.folder(MAIN_TARGET))?;
        ensure!(
            self.count.is_none_or(|count| count == objects.len()),
            "the corpus has a damaged {name}: delete {} and run `cargo xtask corpus`",
            self.marker().display()
        );
        Ok(objects)
    }
}

/// The `.co` files in a folder, by name. A missing folder has none.
pub fn objects_in(folder: &std::path::Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut objects = paths.collect::<Result<Vec<_>>>()?;
    objects.retain(|path| path.extension().is_some_and(|extension| extension == "co"));
    objects.sort();
    Ok(objects)
}
