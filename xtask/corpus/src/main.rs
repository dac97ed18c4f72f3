//! `cargo xtask corpus`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xtask_support::corpus::{self, AITER, MAIN_TARGET, Part, TARGETS, TRITON};
use xtask_support::{capture, sibling};

/// Downloads real code objects into corpus/. Parts that are already there are kept.
#[derive(Parser)]
#[command(bin_name = "cargo xtask corpus")]
struct Options {
    /// Also take AITER's kernels, from a git repository that has the pinned commit of ROCm/aiter
    #[arg(long, value_name = "URL_OR_FOLDER")]
    aiter: Option<PathBuf>,
    /// Also copy the objects in FOLDER/<target>/triton
    #[arg(long, value_name = "FOLDER")]
    triton: Option<PathBuf>,
}

const WHEELS: [Part; 3] = [corpus::JAX_PJRT, corpus::JAX_PLUGIN, corpus::CUPY];
const PLATFORMS: [&str; 4] =
    ["manylinux2014", "manylinux_2_27", "manylinux_2_28", "manylinux_2_35"];

fn main() -> Result<()> {
    let options = Options::parse();
    for wheel in WHEELS {
        ensure_present(wheel, |scratch| fetch_wheel(wheel, scratch))?;
    }
    if let Some(repository) = &options.aiter {
        ensure_present(AITER, |scratch| fetch_aiter(repository, scratch))?;
    }
    if let Some(folder) = &options.triton {
        copy_triton(folder)?;
        finish(TRITON)?;
    }
    Ok(())
}

/// A part counts only once it is finished, so a run that was cut short fetches it again.
fn ensure_present(part: Part, fetch: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if !part.marker().exists() {
        eprintln!("fetching {} {}", part.name, part.version);
        for folder in TARGETS.map(|target| part.folder(target)).iter().filter(|at| at.exists()) {
            fs::remove_dir_all(folder)?;
        }
        fetch(tempfile::tempdir()?.path()).with_context(|| format!("cannot get {}", part.name))?;
    }
    finish(part)
}

fn finish(part: Part) -> Result<()> {
    save(&part.marker(), &[])?;
    eprintln!("{}: {} objects for {MAIN_TARGET}", part.name, part.objects()?.len());
    Ok(())
}

fn fetch_wheel(wheel: Part, scratch: &Path) -> Result<()> {
    let mut pip = Command::new("python3");
    pip.args([
        "-m",
        "pip",
        "download",
        "--no-deps",
        "--only-binary=:all:",
        "--python-version=3.12",
    ]);
    pip.args(PLATFORMS.map(|platform| format!("--platform={platform}_x86_64")));
    capture(pip.arg("--dest").arg(scratch).arg(format!("{}=={}", wheel.name, wheel.version)))?;
    let archive = scratch.read_dir()?.next().context("pip saved no file")??.path();
    let is_library = |name: &str| name.ends_with(".so") || name.contains(".so.");
    let mut count = 0;
    for_each_file(&archive, is_library, |name, library| {
        count += 1;
        save(&scratch.join(format!("libraries/{count}/{name}")), library)
    })?;
    let mut extract = Command::new(sibling("gfxpatch")?);
    extract.args(["extract", "libraries", "-o", "objects", "--target", &TARGETS.join(",")]);
    let listing = String::from_utf8(capture(extract.current_dir(scratch))?.stdout)?;
    let mut libraries = BTreeSet::new();
    for line in listing.lines() {
        let parse = || {
            let (object, origin) = line.split_once('\t')?;
            let (stem, target) = Path::new(object).file_stem()?.to_str()?.split_once('.')?;
            Some((object, stem, target, Path::new(origin.split(':').next()?)))
        };
        let (object, stem, target, library) = parse().with_context(|| line.to_owned())?;
        save(&wheel.folder(target).join(format!("{stem}.co")), &fs::read(scratch.join(object))?)?;
        if libraries.insert(library) {
            let name = library.file_name().context("a library has no name")?;
            save(&wheel.folder("host").join(name), &fs::read(scratch.join(library))?)?;
        }
    }
    Ok(())
}

fn fetch_aiter(repository: &Path, scratch: &Path) -> Result<()> {
    let git = |folder: &Path| {
        let mut command = Command::new("git");
        command.arg("-C").arg(folder);
        command
    };
    let mut local = repository;
    if !repository.is_dir() {
        capture(git(scratch).args(["init", "--bare"]))?;
        capture(
            git(scratch).args(["fetch", "--depth=1", "--"]).arg(repository).arg(AITER.version),
        )?;
        local = scratch;
    }
    let (archive, tree) =
        (scratch.join("aiter.zip"), format!("{}:hsa/{MAIN_TARGET}", AITER.version));
    capture(git(local).args(["archive", "--format=zip", "--output"]).arg(&archive).arg(tree))?;
    let folder = AITER.folder(MAIN_TARGET);
    for_each_file(
        &archive,
        |name| name.ends_with(".co"),
        |name, object| save(&folder.join(name), object),
    )
}

fn copy_triton(from: &Path) -> Result<()> {
    let mut count = 0;
    for target in TARGETS {
        for object in corpus::objects_in(&from.join(target).join(TRITON.name))? {
            let name = object.file_name().context("an object has no name")?;
            save(&TRITON.folder(target).join(name), &fs::read(&object)?)?;
            count += 1;
        }
    }
    ensure!(count > 0, "{} has no <target>/triton/*.co", from.display());
    Ok(())
}

/// Visits the wanted files of a zip archive, under their names without folders.
fn for_each_file(
    archive: &Path,
    is_wanted: impl Fn(&str) -> bool,
    mut visit: impl FnMut(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut archive = zip::ZipArchive::new(File::open(archive)?)?;
    let mut bytes = Vec::new();
    for index in 0..archive.len() {
        let mut file = archive.by_index(index)?;
        let path = file.enclosed_name().filter(|_| file.is_file());
        let name = path.as_deref().and_then(|path| path.file_name()?.to_str());
        if let Some(name) = name.filter(|name| is_wanted(name)) {
            bytes.clear();
            file.read_to_end(&mut bytes)?;
            visit(name, &bytes).with_context(|| name.to_owned())?;
        }
    }
    Ok(())
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file has no folder")?)?;
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
