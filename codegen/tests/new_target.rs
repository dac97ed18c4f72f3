//! Follows `docs/adding-a-target.md` in a copy of the workspace, and rewrites an object there.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use gfxpatch_spec::Spec;
use gfxpatch_testkit::{Builder, kernel};
use toml_edit::{Array, DocumentMut, value};
use walkdir::WalkDir;

const TARGET: &str = "gfx1299";
const MACHINE: u8 = 0xf0;
const FLAGS_OFFSET: usize = 48;
/// `s_double_b32 s4, s4` and `s_double_b32 s4, s5`, which the test kit's targets lack.
const BODY: &str = ".long 0xbe84f004, 0xbe84f005\n s_endpgm";

const PROGRAM: &str = r#"
fn main() {
    let output = gfxpatch::Rewriter::new().rewrite(include_bytes!("input.co")).unwrap();
    let object = gfxpatch::read::Object::parse(&output.bytes).unwrap();
    let kernel = &object.kernels().unwrap()[0];
    println!("{:?}", gfxpatch::Target::all().collect::<Vec<_>>());
    println!("{:?}", output.report.sites);
    println!("{:?} {}", kernel.descriptor.get("turbo"), kernel.occupancy().unwrap().waves);
    for line in object.functions()[0].instructions() {
        println!("{}", line.instruction.unwrap());
    }
}
"#;
const EXPECTED: &str = r#"[gfx1299]
[("double", 1)]
Some(0) 8
s_lshl_b32 s4, s4, 1
s_double_b32 s4, s5
s_endpgm
"#;

fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file lies in a folder")?)?;
    Ok(fs::write(path, content)?)
}

fn edit_manifest(path: &Path, edit: impl FnOnce(&mut DocumentMut)) -> Result<()> {
    let mut manifest = fs::read_to_string(path)?.parse()?;
    edit(&mut manifest);
    write(path, manifest.to_string())
}

/// The spec, and the library without the crates that build on it.
fn copy_workspace(from: &Path, to: &Path) -> Result<()> {
    let library =
        ["Cargo.toml", "src", "container", "isa", "memo", "object", "targets", "verify", "c/src"];
    let library = library.map(|part| Path::new("runtime").join(part));
    let others = ["Cargo.toml", "Cargo.lock", "isa-spec/spec"].map(Into::into);
    for part in others.into_iter().chain(library) {
        for entry in WalkDir::new(from.join(part)) {
            let path = entry?.into_path();
            if path.is_file() {
                write(&to.join(path.strip_prefix(from)?), fs::read(&path)?)?;
            }
        }
    }
    edit_manifest(&to.join("runtime/Cargo.toml"), |it| _ = it.remove("dev-dependencies"))?;
    edit_manifest(&to.join("Cargo.toml"), |it| {
        for key in ["members", "default-members"] {
            it["workspace"][key] = value(Array::from_iter(["runtime"]));
        }
        it.remove("profile");
    })
}

/// Each RON block of the page follows a line with its path.
fn write_files_of(page: &str, root: &Path) -> Result<()> {
    let pieces: Vec<_> = page.split("```ron").collect();
    for pair in pieces.windows(2) {
        let path = pair[0].trim_end().lines().last().context("a block has no path")?;
        let (text, _) = pair[1].split_once("```").context("a block has no end")?;
        write(&root.join(path.trim_matches('`')), text)?;
    }
    Ok(())
}

#[test]
fn a_new_target_with_a_rule_takes_only_spec_files() -> Result<()> {
    let workspace = &Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("new-target");
    let copy = &scratch.join("workspace");
    if copy.exists() {
        fs::remove_dir_all(copy)?;
    }
    copy_workspace(workspace, copy)?;
    write_files_of(&fs::read_to_string(workspace.join("docs/adding-a-target.md"))?, copy)?;

    let mut spec = Spec::load(&copy.join("isa-spec/spec")).map_err(|faults| anyhow!("{faults}"))?;
    spec.targets.retain(|target| target.name == TARGET);
    gfxpatch_codegen::generate(&spec, &copy.join("runtime"))?.write()?;

    let mut input = Builder::named("gfx1200").with(kernel("k", BODY).vgprs(96)).build().bytes;
    input[FLAGS_OFFSET] = MACHINE;
    write(&copy.join("runtime/examples/input.co"), input)?;
    write(&copy.join("runtime/examples/try.rs"), PROGRAM)?;

    // One target, no optimisation and no debug data keep this build short.
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--offline", "--example", "try"])
        .args(["--no-default-features", "--features", TARGET])
        .env("CARGO_TARGET_DIR", scratch.join("target"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .current_dir(copy)
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout)?, EXPECTED);
    Ok(())
}
