//! One bad spec for each message about folders, descriptors, machines, sets and rules.
//!
//! A case is a few edits to the sound spec in `spec/`, and every fault that they must cause:
//!
//! ```text
//! # its title
//! PATH: OLD TEXT => NEW TEXT      Without old text, this makes the file. `\n` is a line break.
//! PATH: (removed)
//! error: PART OF THE MESSAGE @ THE UNDERLINED TEXT
//! help: PART OF ITS ADVICE
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gfxpatch_spec::Spec;
use walkdir::WalkDir;

type Files = BTreeMap<PathBuf, String>;

fn sound() -> Files {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rewriting_faults/spec");
    let paths = WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let read = |path: PathBuf| {
        (path.strip_prefix(&root).unwrap().to_owned(), fs::read_to_string(&path).unwrap())
    };
    paths.filter(|path| path.is_file()).map(read).collect()
}

/// Each fault as it is printed.
fn faults(files: &Files) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let printed = Spec::load(folder.path()).err().map(|faults| format!("\n{faults}"));
    printed.unwrap_or_default().split("\nerror: ").skip(1).map(String::from).collect()
}

fn underlined(fault: &str) -> Option<&str> {
    let lines: Vec<_> = fault.lines().collect();
    let is_marks = |line: &str| line.trim_start().starts_with('|') && line.contains('^');
    let pair = lines.windows(2).find(|pair| is_marks(pair[1]))?;
    pair[0].get(pair[1].find('^')?..=pair[1].rfind('^')?)
}

fn check(case: &str) -> Result<(), String> {
    let (mut files, mut expected) = (sound(), Vec::new());
    for line in case.lines().skip(1) {
        match line.split_once(": ").unwrap() {
            ("error", rest) => expected.push((rest.rsplit_once(" @").unwrap(), "")),
            ("help", help) => expected.last_mut().unwrap().1 = help,
            (path, "(removed)") => drop(files.remove(Path::new(path)).unwrap()),
            (path, edit) => {
                let (old, new) = edit.split_once("=>").unwrap();
                let text = files.entry(path.into()).or_default();
                assert!(text.contains(old.trim()), "{path} lacks `{old}`");
                *text = text.replacen(old.trim(), &new.trim().replace("\\n", "\n"), 1);
            }
        }
    }
    let found = faults(&files);
    let is_found = |&((message, at), help): &((&str, &str), &str)| {
        let mut said = found.iter().filter(|fault| fault.contains(message) && fault.contains(help));
        said.any(|fault| at.is_empty() || underlined(fault) == Some(at.trim()))
    };
    let holds = !found.is_empty() && found.len() == expected.len() && expected.iter().all(is_found);
    if holds { Ok(()) } else { Err(format!("{case}\n--- but found:\n{}", found.concat())) }
}

fn check_all(cases: &str) {
    let cases = cases.replace("\r\n", "\n");
    let failures: Vec<_> = cases.split("\n\n").filter_map(|case| check(case).err()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn the_sound_spec_loads_however_it_is_saved() {
    let mut files = sound();
    assert_eq!(faults(&files).concat(), "");
    files.values_mut().for_each(|text| *text = format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert_eq!(faults(&files).concat(), "");
}

#[test]
fn faults_of_folders_machines_and_sets() {
    check_all(include_str!("folders.txt"));
}

#[test]
fn faults_of_rules() {
    check_all(include_str!("rules.txt"));
}

#[test]
fn a_target_has_a_limit_of_rules() {
    let patterns = r#"[(match: Instruction("nop $_"), cases: [Leave()])]"#;
    let rule = format!(r#"reason: "", patterns: {patterns}, examples: [Stays("")])"#);
    let files = (0..128).map(|n| format!("toy/rules/{n}.ron: => Rule(name: \"r{n}\", {rule}\n"));
    let names: String = (0..128).map(|n| format!(", \"r{n}\"")).collect();
    check_all(&format!(
        "# too many rules\n{}toy/sets/all.ron: \"first\" => \"first\"{names}\n\
         error: a target can have at most 128 rules @ r127",
        files.collect::<String>()
    ));
}
