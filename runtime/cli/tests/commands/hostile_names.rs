//! Names from a file reach neither the terminal nor the file system as they are.

use gfxpatch::Rewriter;
use gfxpatch_testkit::formats::*;
use gfxpatch_testkit::{Builder, kernel};

use crate::{EXAMPLE, Sandbox, UNFIXABLE, for_machine};

const GFXPATCH: &str = env!("CARGO_BIN_EXE_gfxpatch");
/// An escape in both of its forms, a bell, a return, a delete and a change of writing direction.
const EVIL: &str = "evil\x1b[2J\u{9b}2J\x07\r\x7f\u{202e}";
const SITE: &str = "ds_store_2addr_b32 v0, v1, v2 offset1:1";

/// Every symbol, section and metadata name in it is hostile. It has findings, and loses debug data.
fn object(instruction: &str) -> Vec<u8> {
    let text = format!(
        "ds_load_b32 v1, v0\n v_not_b32 v2, v1\n in: .fill 40, {instruction}\n s_branch in"
    );
    Builder::named("gfx1250")
        .with(kernel(format!("_Z{}{EVIL}v", EVIL.len()), text).revision(EVIL))
        .text_section(&format!(".text.{EVIL}"))
        .function(EVIL, format!("{instruction}\n s_set_pc_i64 s[30:31]"))
        .constant(&format!("data{EVIL}"), &[0; 8])
        .unloaded_section(&format!(".debug_{EVIL}"), &[0xee; 8])
        .build()
        .bytes
}

fn containers(name: &str, content: &[u8]) -> [Vec<u8>; 4] {
    let entry = (name, content);
    let zipped = zip(&[entry], ZipMethod::Deflate, false);
    [bundle(&[entry]), offload_binary(entry), kpack(&[entry], None), zipped]
}

#[test]
fn no_command_prints_a_control_character() {
    let (good, stuck) = (object(SITE), object(UNFIXABLE));
    let new = Rewriter::new().rewrite(&good).unwrap().bytes;
    let listing = format!("{EVIL}:\ntensor_load_to_lds s[0:3], {EVIL}\nwait_asyncmark(0)\n");
    let listing = listing.replace('\r', "");
    let mut files = vec![
        ("good".to_owned(), good.clone()),
        ("new".to_owned(), new.to_vec()),
        ("stuck".to_owned(), stuck.clone()),
        ("text".to_owned(), listing.into()),
    ];
    let contents = [&good, &stuck, &for_machine(0xfe), &good[..200].to_vec()];
    for (number, content) in contents.into_iter().enumerate() {
        let all = containers(EVIL, content).into_iter().chain([content.clone()]).zip(0..);
        files.extend(all.map(|(file, kind)| (format!("in/{EVIL}{number}{kind}"), file)));
    }
    let files: Vec<_> = files.iter().map(|(name, bytes)| (&**name, &**bytes)).collect();
    let sandbox = Sandbox::with(&files);
    let commands = [
        "rewrite in -o out --show",
        "rewrite in --dry-run --allow ds2 --report /dev/stdout",
        "verify in out --check",
        "verify good good",
        "verify good stuck",
        "diff in out",
        "diff good new",
        "check in",
        "check in --json",
        "inspect in",
        "inspect in --files --json",
        "inspect in --target gfx1200",
        "inspect in -v",
        "inspect in --json",
        "inspect good",
        "disasm in",
        "disasm good -C",
        "disasm in --target gfx1200",
        "disasm --target gfx1250 --hex text",
        "asm --target gfx1250 text",
        "waits --target gfx1250 text",
        "extract in -o extracted",
    ];
    let isa = "amdgcn-amd-amdhsa--gfx1250";
    let hotswap = (env!("CARGO_BIN_EXE_hotswap-rewrite"), &*format!("stuck {isa} {isa}"));
    for (program, arguments) in commands.map(|it| (GFXPATCH, it)).into_iter().chain([hotswap]) {
        let outcome = sandbox.run(program, arguments);
        let printed = outcome.stdout + &outcome.stderr;
        assert!(printed.contains("evil"), "`{arguments}` shows no name:\n{printed}");
        let is_harmless = |it| matches!(it, ' '..='~' | '\n' | '\t');
        let line = printed.lines().find(|line| !line.chars().all(is_harmless));
        assert!(line.is_none() && !printed.contains('\r'), "`{arguments}` prints {line:?}");
    }
}

#[test]
fn extract_writes_only_into_its_folder() {
    let sandbox = Sandbox::with(&[("deep/precious", b"kept"), ("deep/out/.keep", b"")]);
    let absolute = sandbox.path("deep/precious").display().to_string();
    let names = ["../precious", &absolute, "..", r"..\precious", "a\0/../../precious", EVIL];
    let files = names.iter().flat_map(|name| containers(name, &for_machine(0xfe)));
    let mut count = 0;
    for (number, file) in files.enumerate() {
        std::fs::write(sandbox.path("..a"), file).unwrap();
        let outcome = sandbox.run(GFXPATCH, &format!("extract ..a -o deep/out/{number}"));
        assert_eq!(outcome.status, 0, "{}", outcome.stderr);
        let [name] = &sandbox.names(&format!("deep/out/{number}"))[..] else { panic!() };
        assert!(name.chars().all(|it| it.is_ascii_alphanumeric() || "_-.".contains(it)), "{name}");
        count += 1;
    }
    // A link that already has an output's name is replaced, not followed.
    std::fs::write(sandbox.path("..a"), EXAMPLE).unwrap();
    sandbox.link("deep/out/a_001.gfx1250.co", "../precious");
    sandbox.run(GFXPATCH, "extract ..a -o deep/out");
    assert!(sandbox.read("deep/out/a_001.gfx1250.co") == EXAMPLE);
    assert_eq!(sandbox.read("deep/precious"), b"kept");
    assert_eq!(sandbox.names(""), ["..a", "deep"]);
    assert_eq!(sandbox.names("deep"), ["out", "precious"]);
    assert_eq!(sandbox.names("deep/out").len(), count + 2);
}
