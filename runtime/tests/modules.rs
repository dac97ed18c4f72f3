//! The engine's dependencies run one way.

use std::path::Path;

/// Each module may use only those before it. `layout` comes after `passes`, so no pass can use it.
const ORDER: [&str; 19] = [
    "sabotage",
    "address_map",
    "report",
    "budget",
    "ir",
    "analysis",
    "passes",
    "layout",
    "write",
    "check",
    "pipeline",
    "output",
    "rewriter",
    "verify",
    "read",
    "assembly",
    "marks",
    "container",
    "hotswap",
];

fn sources(path: &Path) -> Vec<String> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![std::fs::read_to_string(path).unwrap()],
    }
}

#[test]
fn no_module_uses_a_later_one() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let Some(rank) = ORDER.iter().position(|&known| known == name) else {
            assert_eq!(name, "lib", "give this module its place in the order");
            continue;
        };
        for source in sources(&path) {
            let mut code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
            let uses = |line: &str, later| line.contains(&format!("crate::{later}"));
            let found = code.find(|line| ORDER[rank + 1..].iter().any(|later| uses(line, later)));
            assert_eq!(found, None, "in `{name}`");
        }
    }
}
