//! One bad instruction set for each message, made by one change to a good one.

use gfxpatch_spec::source::SourceFile;
use gfxpatch_spec::{Diagnostics, isa};

const GOOD: [&str; 5] = [
    r#"Registers(
        codes: { s: Numbered(first: 0, count: 100), flag: Single(106), literal: Literal(255) },
        implicit: { flag: Mask(flag) },
    )"#,
    r#"Syntaxes({ level: Cases({ 0: "low", 1: "high" }) })"#,
    r#"Encodings(
        encodings: {
            ALU: (
                literal: 1,
                fixed: { "31:28": 9 },
                opcode: "27:24",
                ignored: "23",
                operands: { dst: Scalar(bits: "22:16"), src: Source(bits: "7:0") },
                modifiers: {
                    level: (bits: "8", text: "level:{level}"),
                    step: (bits: "15:9"),
                    skip: (bits: "15:8"),
                },
            ),
        },
        families: { alu: (forms: { plain: (encoding: ALU) }) },
    )"#,
    r#"Opcodes(family: alu, groups: [
        (operands: "out dst: b32, src: b32", modifiers: [level, step], reads: [flag], opcodes: { copy: 1, swap: 2 }),
    ])"#,
    r#"Limits({ even: (on: "ALU -copy", only: { "step[1]": "0" }, never: { "dst": "flag" }, because: "no") })"#,
];

/// What to replace, with what, and a part of the message.
const FAULTS: [(&str, &str, &str); 30] = [
    ("swap: 2", "swap: 1", "`swap` and `copy` can have the same bits"),
    ("swap: 2", "copy: 2", "opcode `copy` is defined twice"),
    ("swap: 2", "swap: 16", "opcode number 0x10 is out of range"),
    ("swap: 2", "Swap: 2", "a mnemonic is in lower case"),
    ("[level, step]", "[level, skip]", "`skip` and `level` overlap in bits 8"),
    ("[level, step]", "[levle]", "did you mean `level`?"),
    ("reads: [flag]", "reads: [flog]", "unknown implicit register `flog`"),
    ("reads: [flag]", "without: [plane]", "unknown form `plane`"),
    ("family: alu", "family: alo", "unknown family `alo`"),
    ("out dst", "out dest", "unknown operand `dest`"),
    ("out dst", "put dst", "unknown access `put`"),
    ("src: b32", "src: b33", "unknown type `b33`"),
    ("src: b32", "src", "operand `src` needs a type"),
    ("src: b32", "src: b32 (scaler)", "unknown qualifier `scaler`"),
    (r#"ignored: "23","#, "", "bits 23 of `ALU` are not accounted for"),
    (r#"ignored: "23""#, r#"ignored: "23:22""#, "bits 22 are ignored, but also have a meaning"),
    (r#"ignored: "23""#, r#"ignored: "32, 23""#, "bits 32 lie past the end of `ALU`"),
    (r#""22:16""#, r#""16:22""#, "`16:22` is no range of bits"),
    (r#""27:24""#, r#""27:24, 16""#, "`dst` overlaps the opcode of `ALU`"),
    (r#""31:28": 9"#, r#""31:27": 9"#, "these fixed bits overlap the opcode"),
    (r#""31:28": 9"#, r#""31:28": 19"#, "0x13 does not fit in 4 bits"),
    ("skip: (", "step: (", "modifier `step` is defined twice"),
    ("encoding: ALU", "encoding: ALV", "unknown encoding `ALV`"),
    ("{level}", "{levels}", "unknown syntax `levels`"),
    (r#""high""#, r#""{0 level}""#, "syntax `level` contains itself"),
    ("Single(106)", "Single(255)", "operand code 255 has two meanings"),
    ("-copy", "-cpy", "`-cpy` fits no form that `even` could limit"),
    ("step[1]", "stop[1]", "`stop[1]` fits no form"),
    (r#""dst": "flag""#, r#""dst": "flog""#, "unknown register or kind of value `flog`"),
    (r#", because: "no""#, "", "`even` needs a `because`"),
];

fn lower(texts: [String; 5]) -> Result<&'static gfxpatch_isa::Isa, String> {
    let mut diagnostics = Diagnostics::default();
    let files = texts.map(|text| SourceFile::new("case.ron".into(), text, &mut diagnostics));
    isa::lower(&[files.to_vec()], &mut diagnostics).ok_or_else(|| diagnostics.to_string())
}

#[test]
fn the_good_spec_assembles() {
    let isa = lower(GOOD.map(str::to_owned)).unwrap();
    let instruction = isa.assemble("swap s3, 0x1234 level:high step:5", isa.waves[0]).unwrap();
    assert_eq!(instruction.words(), [0x9203_0bff, 0x1234]);
    let is_legal = |line| isa.assemble(line, isa.waves[0]).is_ok();
    let lines = ["swap s3, s4 step:2", "swap flag, s4", "copy flag, s4 step:2"];
    assert_eq!(lines.map(is_legal), [false, false, true]);
}

#[test]
fn each_fault_is_reported_with_its_place() {
    for (good, bad, message) in FAULTS {
        let report = lower(GOOD.map(|text| text.replace(good, bad))).expect_err(message);
        assert!(
            report.contains(message) && report.contains("--> case.ron:"),
            "{message}\n{report}"
        );
    }
}

#[test]
fn a_cycle_of_encodings_is_reported() {
    let cycle = "encodings: { A: (like: ALU), ALU: (like: A,";
    let texts = GOOD.map(|text| text.replace("encodings: {\n            ALU: (", cycle));
    assert!(lower(texts).unwrap_err().contains("encoding `ALU` is like itself"));
}
