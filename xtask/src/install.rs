//! `cargo xtask install`: checks that what is committed can be installed and depended on.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask_support::{capture, example, run, workspace};

use xtask_support::{self, CLI};

const LIBRARIES: [&str; 3] = ["gfxpatch-isa", "gfxpatch-verify", "gfxpatch"];
const VERSION: &str = env!("CARGO_PKG_VERSION");
const USER: &str = r#"
fn main() {
    let input = std::fs::read("old.co").unwrap();
    std::fs::write("new.co", gfxpatch::Rewriter::new().rewrite(&input).unwrap().bytes).unwrap();
}
"#;

pub fn check() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (scratch, built) = (scratch.path(), workspace().join("target/install"));
    let cargo = |arguments: &[&str]| {
        let mut command = xtask_support::cargo();
        command.current_dir(scratch).args(arguments).env("CARGO_TARGET_DIR", &built);
        command.env("CARGO_PROFILE_DEV_OPT_LEVEL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
        command
    };
    fs::copy(example(), scratch.join("old.co"))?;

    let url = format!("file://{}", workspace().display());
    run(&mut cargo(&["install", "--debug", "--locked", "--root=from-git", "--git", &url, CLI]))?;
    let expected = rewrite_with(scratch, "from-git")?;

    // The libraries are not published, so their unpacked archives stand in for the registry.
    let packages = [LIBRARIES[0], LIBRARIES[1], LIBRARIES[2], CLI];
    let mut package = cargo(&["package", "--no-verify", "--allow-dirty"]);
    run(package.current_dir(workspace()).args(packages.map(|name| format!("--package={name}"))))?;
    for name in packages {
        let archive = built.join(format!("package/{name}-{VERSION}.crate"));
        run(Command::new("tar").arg("-xmf").arg(archive).current_dir(scratch))?;
    }
    let patches = LIBRARIES.map(|name| {
        let folder = scratch.join(format!("{name}-{VERSION}"));
        format!("--config=patch.crates-io.{name}.path={folder:?}")
    });
    let folder = format!("--path={CLI}-{VERSION}");
    run(cargo(&["install", "--debug", "--root=from-package", &folder]).args(&patches))?;
    ensure!(rewrite_with(scratch, "from-package")? == expected, "the two installations differ");

    run(&mut cargo(&["new", "--vcs=none", "user"]))?;
    let manifest = fs::read_to_string(scratch.join("user/Cargo.toml"))?;
    fs::write(scratch.join("user/Cargo.toml"), format!("{manifest}gfxpatch = \"{VERSION}\"\n"))?;
    fs::write(scratch.join("user/src/main.rs"), USER)?;
    fs::remove_file(scratch.join("new.co"))?;
    run(cargo(&["run", "--manifest-path=user/Cargo.toml"]).args(&patches))?;
    ensure!(fs::read(scratch.join("new.co"))? == expected, "the library gives other bytes");
    println!("Installing from git and from packages works, and so does depending on the library.");
    Ok(())
}

/// What the commands of an installation make of the example.
fn rewrite_with(scratch: &Path, root: &str) -> Result<Vec<u8>> {
    let command = |name: &str, arguments: &[&str]| {
        let program = scratch.join(root).join("bin").join(name);
        capture(Command::new(program).args(arguments).current_dir(scratch))
    };
    command("gfxpatch", &["rewrite", "old.co", "-o", "new.co"])?;
    let isa = format!("amdgcn-amd-amdhsa--{}", xtask_support::corpus::MAIN_TARGET);
    command("hotswap-rewrite", &["old.co", &isa, &isa, "--output", "same.co"])?;
    let [old, new, same] = ["old.co", "new.co", "same.co"].map(|name| fs::read(scratch.join(name)));
    let new = new?;
    ensure!(new != old? && new == same?, "the commands in {root} do not rewrite the example alike");
    Ok(new)
}
