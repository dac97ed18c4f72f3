//! `gfxpatch rewrite` and `gfxpatch extract` on containers.

use gfxpatch::Rewriter;
use gfxpatch_testkit::formats::*;
use gfxpatch_testkit::{Builder, HostKind, host_file};

use crate::{EXAMPLE, Outcome, Sandbox, assert_says, fixed, for_machine, refused};

/// An object that grows by more than a page, before and after.
pub fn growing() -> [Vec<u8>; 2] {
    let text = ".fill 600, ds_load_2addr_b32 v[2:3], v1 offset1:32\ns_endpgm";
    let old = Builder::named("gfx1250").kernel("wide", text).build().bytes;
    let new = Rewriter::new().rewrite(&old).unwrap().bytes.into_owned();
    assert!(new.len() > old.len() + 4096);
    [old, new]
}

/// An object for a GPU that no spec describes.
pub fn foreign() -> Vec<u8> {
    let mut object = for_machine(0xfe);
    let name = object.windows(9).position(|text| text == b"--gfx1250").unwrap();
    object[name..][..9].copy_from_slice(b"--gfx9999");
    object
}

/// The output for a file. A second run must leave it alone.
fn rewritten(old: &[u8]) -> Vec<u8> {
    let sandbox = Sandbox::with(&[("a", old)]);
    sandbox.rewrite("a -o b", 0);
    assert!(!sandbox.rewrite("b -o c", 0).stderr.contains("rewritten"));
    assert!(sandbox.read("b") == sandbox.read("c"));
    sandbox.read("b")
}

fn extract(sandbox: &Sandbox, arguments: &str) -> Outcome {
    sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), &format!("extract {arguments}"))
}

fn entries<'a>(object: &'a [u8], other: &'a [u8]) -> [Entry<'a>; 4] {
    [
        ("gfx9999", other),
        ("gfx1250", object),
        ("amdgcnspirv", b"\x03\x02\x23\x07"),
        ("gfx1250:xnack+", object),
    ]
}

#[test]
fn a_bundle_is_as_if_made_of_the_new_objects() {
    let other = foreign();
    let [old, new] = growing().map(|object| bundle(&entries(&object, &other)));
    assert!(rewritten(&old) == new);
    for (version, method) in [1, 2, 3].into_iter().flat_map(|it| [(it, ZLIB), (it, ZSTD)]) {
        let output = rewritten(&compressed(version, method, &old));
        assert!(decompressed(version, method, &output) == new, "{version} {method}");
    }
}

#[test]
fn containers_may_follow_each_other() {
    let untouched =
        [ZLIB, ZSTD].map(|method| compressed(1, method, &bundle(&[("gfx1250", &fixed())])));
    let [old, new] = growing().map(|object| {
        let plain = bundle(&[("gfx1250", &object)]);
        [&untouched[0], &plain, &untouched[1], &plain].map(|it| padded(it.clone(), 4096)).concat()
    });
    assert!(padded(rewritten(&old), 4096).starts_with(&new));
    let other = foreign();
    let [old, new] = growing().map(|object| entries(&object, &other).map(offload_binary).concat());
    assert!(rewritten(&old) == new);
}

#[test]
fn an_offload_binary_of_version_3_may_be_compressed() {
    let other = foreign();
    let [old, new] = growing().map(|object| offload_binary_3(&entries(&object, &other)));
    assert!(rewritten(&old) == new);
    for method in [ZLIB, ZSTD] {
        let (packed, done) =
            (packed_offload_binary(method, &old), packed_offload_binary(method, &new));
        let output = rewritten(&packed);
        assert!(unpacked_offload_binary(method, &output) == new);
        assert!(rewritten(&done) == done);
        let series = rewritten(&[&packed[..], &done, &old, &packed].concat());
        assert!(series == [&output[..], &done, &new, &output].concat());

        for kind in [HostKind::Program, HostKind::Library] {
            let host = rewritten(&host_file(kind, ".llvm.offloading", &[&packed, &done]));
            let places: Vec<_> = [&output, &done]
                .map(|binary| host.windows(binary.len()).position(|it| it == *binary).unwrap())
                .into();
            assert_eq!(places[0] + output.len(), places[1]);
            assert_eq!(gfxpatch::container::objects(&host).flatten().count(), 6);
        }
    }
}

#[test]
fn code_that_cannot_be_written_passes_if_nothing_changes() {
    let wrapped = |object: &[u8]| {
        let entries = [("gfx1250", object), ("gfx9999", &foreign())];
        let dll = |content: &[u8]| [b"MZ....", content, b"more"].concat();
        [
            dll(&bundle(&entries)),
            dll(&compressed(3, ZSTD, &bundle(&entries))),
            dll(&packed_offload_binary(ZSTD, &offload_binary_3(&entries))),
            static_archive(&bundle(&entries)),
            gzip(&static_archive(&bundle(&entries))),
        ]
    };
    for file in wrapped(&fixed()) {
        let sandbox = Sandbox::with(&[("a", &file)]);
        assert_says(&sandbox.rewrite("a -o b", 0).stderr, "1 unchanged, 1 passed through");
        sandbox.rewrite("a --in-place", 0);
        assert!(sandbox.read("a") == file && sandbox.read("b") == file);
    }
    for file in [wrapped(EXAMPLE), wrapped(&refused())].concat() {
        let sandbox = Sandbox::with(&[("a", &file)]);
        assert_says(&sandbox.rewrite("a -o b", 2).stderr, "a: GPU code in");
        assert_eq!(sandbox.names(""), ["a"]);
        sandbox.rewrite("a -o b --rules sethalt", 0);
        sandbox.rewrite("a -o b --rules mad-overlap", 0);
    }
}

#[test]
fn a_kpack_archive_gets_a_true_table_of_contents() {
    let ([old, new], other) = (growing(), foreign());
    let (old, new) = (entries(&old, &other), entries(&new, &other));
    assert!(rewritten(&kpack(&old, None)) == kpack(&new, None));

    let input = kpack(&old, Some(&|ordinal| zstd::bulk::compress(old[ordinal].1, 9).unwrap()));
    let output = rewritten(&input);
    assert!(output == kpack(&new, Some(&|ordinal| kpack_frame(&output, ordinal))));
    for (ordinal, (_, object)) in new.iter().enumerate() {
        assert!(zstd::decode_all(&*kpack_frame(&output, ordinal)).unwrap() == *object);
    }
    assert_eq!(kpack_frame(&output, 0), kpack_frame(&input, 0));
}

#[test]
fn the_output_is_the_same_for_any_budget() {
    let [object, _] = growing();
    let one = padded(compressed(3, ZSTD, &bundle(&entries(&object, &foreign()))), 4096);
    let sandbox = Sandbox::with(&[("in/a", &one.repeat(9)), ("in/b", &one), ("in/c", &object)]);
    let runs = ["-j 1", "-j 7", "-j 7 --memory 0"].map(|budget| {
        let outcome = sandbox.rewrite(&format!("in -o out --show {budget}"), 0);
        assert_says(&outcome.stderr, "21 rewritten, 10 passed through");
        assert_says(&outcome.stderr, "10 for gfx9999");
        assert_says(&outcome.stdout, "in/a:bundle-9/hipv4-amdgcn-amd-amdhsa--gfx1250: wide");
        (outcome.stdout, sandbox.read("out/a"))
    });
    assert!(runs[0] == runs[1] && runs[0] == runs[2]);
}

#[test]
fn one_failing_entry_leaves_the_file_alone_and_each_is_named() {
    let file =
        bundle(&[("gfx1250:a", &refused()), ("gfx1250", EXAMPLE), ("gfx1250:b", &refused())]);
    let sandbox = Sandbox::with(&[("a", &file)]);
    let messages = sandbox.rewrite("a --in-place", 1).stderr;
    ["gfx1250:a: refused", "gfx1250:b: refused", "objects      2 refused"]
        .iter()
        .for_each(|it| assert_says(&messages, it));
    assert!(sandbox.read("a") == file);

    for (entry, cause) in
        [(&b"BC\xc0\xde"[..], "not machine code"), (&for_machine(0xfe), "unknown GPU")]
    {
        let sandbox = Sandbox::with(&[("a", &bundle(&[("gfx1250", entry)]))]);
        assert_says(&sandbox.rewrite("a -o b", 2).stderr, cause);
    }
}

#[test]
fn code_that_cannot_be_rewritten_where_it_lies_fails_the_run() {
    let packed = compressed(2, ZSTD, &bundle(&[("gfx1250", EXAMPLE)]));
    let sandbox = Sandbox::with(&[
        ("in/1.a", &static_archive(&bundle(&[("gfx1250", EXAMPLE)]))),
        ("in/2.dll", &[b"MZ....", &packed[..], b"more"].concat()),
        ("in/3.aks2", b"AKS2\x10\0\0\0"),
        ("in/4.gz", &gzip(EXAMPLE)),
        ("in/plain.a", &static_archive(b"CCOB and __CLANG_OFFLOAD_BUNDLE__ as text")),
        ("in/plain.gz", &gzip(b"text")),
        ("in/other.co", &foreign()),
    ]);
    let messages = sandbox.rewrite("in -o out", 2).stderr;
    for kind in
        ["1.a: GPU code in a static", "2.dll: GPU code in a Windows", "AOTriton", "4.gz: GPU code"]
    {
        assert_says(&messages, kind);
    }
    assert_eq!(sandbox.names("out"), ["other.co", "plain.a", "plain.gz"]);
}

#[test]
fn extracts_each_object_under_a_name_of_its_own() {
    let other = foreign();
    let file = compressed(3, ZSTD, &bundle(&entries(EXAMPLE, &other)));
    let sandbox = Sandbox::with(&[
        ("in/lib.so.1", &file),
        (
            "in/lib.z",
            &gzip(&static_archive(&bundle(&[("../../evil", &other), ("gfx1250", &fixed())]))),
        ),
        ("in/text", b"hello"),
    ]);
    assert_eq!(extract(&sandbox, "in -o all").stdout.lines().count(), 5);
    let names = ["001.gfx1250", "001.gfx9999", "002.gfx1250", "002.gfx9999", "003.gfx1250"];
    assert_eq!(sandbox.names("all"), names.map(|name| format!("lib_{name}.co")));
    assert!(sandbox.read("all/lib_002.gfx1250.co") == EXAMPLE);
    assert!(sandbox.read("all/lib_003.gfx1250.co") == fixed());
    assert!(sandbox.read("all/lib_001.gfx9999.co") == other);

    assert_eq!(extract(&sandbox, "in/lib.so.1 -o some --target GFX9999").status, 0);
    assert_eq!(sandbox.names("some"), ["lib_001.gfx9999.co"]);
    for (arguments, cause) in [
        ("in/text -o none", "not an AMD GPU code object"),
        ("in -o none --target gfx1", "no code for gfx1;"),
        ("in -o in/none", "inside the input"),
    ] {
        let outcome = extract(&sandbox, arguments);
        assert_says(&outcome.stderr, cause);
        assert_eq!(outcome.status, 2);
    }

    let sandbox = Sandbox::with(&[("a", &bundle(&[("../../evil", &other)]))]);
    extract(&sandbox, "a -o out");
    assert_eq!(sandbox.names("out"), ["a_001.______evil.co"]);
}

#[test]
fn inspect_lists_the_targets_of_each_file_in_a_folder() {
    let other = foreign();
    let library = bundle(&entries(EXAMPLE, &other));
    let sandbox = Sandbox::with(&[("in/a.so", &library), ("in/b.co", &other), ("in/c", b"text")]);
    let lines = |arguments: &str| -> Vec<String> {
        let text = sandbox.run(env!("CARGO_BIN_EXE_gfxpatch"), arguments).stdout;
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
    };
    let size = EXAMPLE.len();
    let main = format!("gfx1250 2 {} in/a.so", 2 * size);
    let [a, b] = ["a.so", "b.co"].map(|file| format!("gfx9999 1 {size} in/{file}"));
    assert_eq!(lines("inspect in")[1..], [&*main, &a, &b]);
    assert_eq!(lines("inspect in --target GFX1250")[1..], [&*main, "no code for gfx1250: in/b.co"]);
    let json = lines("inspect in/b.co --files --json --target gfx1250");
    assert_says(&json[0], r#"{"path":"in/b.co","targets":{},"missing":["gfx1250"]}"#);
}

#[test]
fn completions_know_the_options() {
    let script = Sandbox::with(&[]).run(env!("CARGO_BIN_EXE_gfxpatch"), "completions bash").stdout;
    ["extract", "--in-place"].iter().for_each(|word| assert_says(&script, word));
}
