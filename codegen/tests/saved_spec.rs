//! However an editor has saved the spec, the same code is generated.

use std::fs;
use std::path::{Path, PathBuf};

use gfxpatch_spec::Spec;
use walkdir::WalkDir;

/// With a byte-order mark, CRLF or CR, tabs for indentation, and no final newline.
fn saved_otherwise(text: &str) -> String {
    let with_tabs = |line: &str| {
        let content = line.trim_start_matches(' ');
        "\t".repeat((line.len() - content.len()).div_ceil(4)) + content
    };
    let line_end = ["\r\n", "\r"][text.len() % 2];
    format!("\u{feff}{}", Vec::from_iter(text.lines().map(with_tabs)).join(line_end))
}

#[test]
fn the_committed_code_is_generated() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let (original, copy) = (root.join("isa-spec/spec"), Path::new(env!("CARGO_TARGET_TMPDIR")));
    let copy = copy.join("saved-spec");
    let _ = fs::remove_dir_all(&copy);
    for entry in WalkDir::new(&original) {
        let path = entry.unwrap().into_path();
        let new = copy.join(path.strip_prefix(&original).unwrap());
        match path.is_dir() {
            true => fs::create_dir_all(new).unwrap(),
            false => fs::write(new, saved_otherwise(&fs::read_to_string(path).unwrap())).unwrap(),
        }
    }
    let spec = Spec::load(&copy).unwrap_or_else(|faults| panic!("{faults}"));
    let mut output = gfxpatch_codegen::generate(&spec, &root.join("runtime")).unwrap();
    output.add(root.join("docs/rules.md"), gfxpatch_codegen::rules_page(&spec));
    assert_eq!(
        output.stale(),
        [] as [PathBuf; 0],
        "if the spec has changed, run `cargo xtask gen`"
    );
}
