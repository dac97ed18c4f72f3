//! Keeps a mirrored folder and its original apart.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use gfxpatch_cli::links::{Link, Places, text_between};
use gfxpatch_cli::output::resolve;

/// Tells an earlier output from a folder that belongs to the input, whose files must not be lost.
const MARKER: &str = ".gfxpatch-output";

/// The resolved output, if it lies inside an input and holds nothing but earlier output.
pub fn nested(inputs: &[PathBuf], output: &Path) -> Option<PathBuf> {
    let output = resolve(output).ok()?;
    let inputs: Vec<_> = inputs.iter().flat_map(|input| resolve(input)).collect();
    let is_inside = inputs.iter().any(|input| input.is_dir() && output.starts_with(input));
    let is_named = inputs.iter().any(|input| input.starts_with(&output));
    let is_new = !output.exists() || output.read_dir().is_ok_and(|mut it| it.next().is_none());
    (is_inside && !is_named && (is_new || output.join(MARKER).is_file())).then_some(output)
}

pub fn mark(output: &Path) -> Result<()> {
    let path = output.join(MARKER);
    if path.is_file() {
        return Ok(());
    }
    fs::File::create_new(&path)
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// The text for the copy at `place` of a link that lies `depth` levels below `root`. A link that
/// leaves the folder and comes back would lead from the mirror to code that is not rewritten.
pub fn link_text(link: &Link, depth: usize, root: &Path, place: &Path, places: &Places) -> PathBuf {
    let stays_inside = link.text.components().try_fold(depth - 1, |depth, step| match step {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::Prefix(_) | Component::RootDir => None,
    });
    match link.place_in(places) {
        Some(target) if stays_inside.is_none() || !link.next.starts_with(root) => {
            text_between(place, &target)
        }
        _ => link.text.clone(),
    }
}
