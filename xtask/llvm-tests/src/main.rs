//! `cargo xtask llvm-tests`: the tests that need LLVM or the corpus.

mod check;
mod corruption;
mod debug;
mod decode;
mod listing;
mod proof;
mod readelf;
mod text;
mod tools;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::Parser;
use libtest_mimic::{Arguments, Trial};
use xtask_support::corpus::{
    AITER, CUPY, JAX_PJRT, JAX_PLUGIN, MAIN_TARGET, TARGETS, TRITON, objects_in,
};
use xtask_support::{capture, example, sibling, workspace};

use check::Object;
use tools::Tools;

/// Runs the tests that need LLVM or the corpus.
#[derive(Parser)]
#[command(bin_name = "cargo xtask llvm-tests")]
struct Options {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Compare the text of the large objects of every target too, which takes minutes
    #[arg(long)]
    whole_corpus: bool,
    /// Run these lit tests instead. They may lie anywhere
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "filter")]
    lit: Vec<PathBuf>,
    /// Instead, check that NEW is OLD with its patches inline
    #[arg(long, value_names = ["OLD", "NEW"], num_args = 2, conflicts_with_all = ["filter", "lit"])]
    check: Vec<PathBuf>,
    /// Instead, rewrite OBJECT with the default rules and these, and check its debug data
    #[arg(long, value_names = ["OBJECT", "RULE"], num_args = 1.., exclusive = true)]
    debug: Vec<String>,
}

fn main() -> ExitCode {
    run(Options::parse()).unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: Options) -> Result<ExitCode> {
    let tools: &Tools = Box::leak(Box::new(Tools::find()?));
    if let [old, new] = options.check.as_slice() {
        println!("{}", check::check(&Object::read(tools, old)?, &Object::read(tools, new)?)?);
        return Ok(ExitCode::SUCCESS);
    }
    if let [object, rules @ ..] = options.debug.as_slice() {
        println!("{}", debug::check(tools, object.as_ref(), rules)?);
        return Ok(ExitCode::SUCCESS);
    }
    let (mut trials, mut notes) = (Vec::new(), Vec::new());
    if options.lit.is_empty() {
        add_all(tools, &mut trials, &mut notes)?;
        add_other_targets(tools, options.whole_corpus, &mut trials, &mut notes)?;
    }
    trials.extend(options.lit.into_iter().map(|file| trial("lit", file, |file| tools.lit(file))));
    let conclusion =
        libtest_mimic::run(&Arguments { filter: options.filter, ..Arguments::default() }, trials);
    notes.iter().for_each(|note| println!("{note}"));
    ensure!(conclusion.num_passed + conclusion.num_failed > 0, "no test has such a name");
    Ok(conclusion.exit_code())
}

fn add_all(tools: &'static Tools, trials: &mut Vec<Trial>, notes: &mut Vec<String>) -> Result<()> {
    trials.push(trial("source", example(), |object| matches_its_source(tools, object)));
    let mut cases = tools::lit_folder().read_dir()?.collect::<Result<Vec<_>, _>>()?;
    cases.sort_by_key(|entry| entry.file_name());
    let cases =
        cases.iter().map(|entry| entry.path()).filter(|path| !path.ends_with(tools::LIT_CONFIG));
    trials.extend(cases.map(|case| trial("lit", case, |case| tools.lit(case))));
    trials.extend(corruption::trials(tools)?);

    let rewritten = [vec![example()], JAX_PJRT.objects()?, JAX_PLUGIN.objects()?].concat();
    for object in rewritten {
        trials.push(trial("decode+text+rewrite", object, |path| {
            let old = Object::read(tools, path)?;
            decode::agrees_with_llvm(path, &old.listing)?;
            text::equals_llvms(path, &old.listing)?;
            rewrites_faithfully(tools, path, &old)
        }));
    }
    trials.push(trial("growth", xtask_support::corpus::root(), |_| proof::jax_grows_little()));
    for part in [AITER, TRITON] {
        let name = part.name;
        if !part.marker().exists() {
            notes.push(format!(
                "NOT in the corpus, so not covered: {name} (cargo xtask corpus --{name})"
            ));
            continue;
        }
        let objects = part.objects()?;
        notes.push(format!("in the corpus: {} {MAIN_TARGET} objects of {name}", objects.len()));
        if name == TRITON.name {
            // A prologue moves the code of every kernel, whether or not it has a site.
            let check = move |path: &Path| debug::check(tools, path, &["entry".into()]).map(drop);
            trials.extend(objects.iter().map(|object| trial("debug", object.clone(), check)));
        }
        let proved = objects.iter().cloned();
        trials.extend(proved.map(|object| trial("verify", object, proof::holds_for_all_sets)));

        trials.extend(objects.into_iter().map(|object| {
            trial("decode+text", object, |path| {
                let listing = tools.disassemble(path)?;
                decode::agrees_with_llvm(path, &listing)?;
                text::equals_llvms(path, &listing)
            })
        }));
    }
    Ok(())
}

fn add_other_targets(
    tools: &'static Tools,
    is_whole: bool,
    trials: &mut Vec<Trial>,
    notes: &mut Vec<String>,
) -> Result<()> {
    const LARGE: u64 = 500_000;
    let mut left_out = 0;
    for target in TARGETS.into_iter().filter(|&target| target != MAIN_TARGET) {
        for part in [JAX_PJRT, JAX_PLUGIN, CUPY, TRITON] {
            for object in objects_in(&part.folder(target))? {
                if !is_whole && object.metadata()?.len() > LARGE {
                    left_out += 1;
                    continue;
                }
                let check = |path: &Path| text::equals_llvms(path, &tools.disassemble(path)?);
                trials.push(trial("text", object, check));
            }
        }
    }
    notes.extend((left_out > 0).then(|| {
        format!(
            "NOT covered: the text of {left_out} large objects of other targets (--whole-corpus)"
        )
    }));
    Ok(())
}

fn trial(
    kind: &str,
    file: PathBuf,
    test: impl FnOnce(&Path) -> Result<()> + Send + 'static,
) -> Trial {
    let name = format!("{kind} {}", file.strip_prefix(workspace()).unwrap_or(&file).display());
    Trial::test(name, move || test(&file).map_err(|error| format!("{error:#}").into()))
}

/// The bytes that the real command makes of an object.
fn rewrite(object: &Path, output: &Path) -> Result<Vec<u8>> {
    capture(Command::new(sibling("gfxpatch")?).arg("rewrite").arg(object).arg("-o").arg(output))?;
    Ok(std::fs::read(output)?)
}

fn rewrites_faithfully(tools: &Tools, path: &Path, old: &Object) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (once, twice) = (scratch.path().join("once.co"), scratch.path().join("twice.co"));
    ensure!(rewrite(path, &once)? == rewrite(&once, &twice)?, "a second run changes the output");
    capture(Command::new(sibling("gfxpatch")?).arg("verify").arg(path).arg(&once))?;
    check::check(old, &Object::read(tools, &once)?).map(drop)
}

/// Builds the example as its header says.
fn matches_its_source(tools: &Tools, object: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let built = scratch.path().join("built.co");
    let mut clang = tools.command("clang");
    clang.args(["-target", "amdgcn-amd-amdhsa", &format!("-mcpu={MAIN_TARGET}"), "-nostdlib"]);
    capture(clang.arg(object.with_extension("s")).arg("-o").arg(&built))?;
    capture(tools.command("llvm-objcopy").arg("--remove-section=.comment").arg(&built))?;
    ensure!(std::fs::read(built)? == std::fs::read(object)?, "build it again from its source");
    Ok(())
}
