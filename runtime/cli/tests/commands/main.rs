//! Runs the commands as a user does.
#![cfg(unix)]

mod bad_containers;
mod check;
mod containers;
mod files;
mod folders;
mod hostile_names;
mod hotswap;
mod inspect;
mod interruptions;
mod links;
mod report;
mod saved_text;
mod spills;
mod text;
mod verify;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use gfxpatch::Rewriter;
use gfxpatch_testkit::Builder;

const EXAMPLE: &[u8] = include_bytes!("../../../../docs/example/tile.co");
/// An exchange at two equal offsets, which has no safe split.
const UNFIXABLE: &str = "ds_storexchg_2addr_rtn_b32 v[4:5], v0, v1, v2 offset0:1 offset1:1";

fn fixed() -> Vec<u8> {
    Rewriter::new().rewrite(EXAMPLE).unwrap().bytes.into_owned()
}

/// An object with two sites that are refused.
fn refused() -> Vec<u8> {
    let text = format!("{UNFIXABLE}\n{UNFIXABLE}\ns_endpgm");
    Builder::named("gfx1250").kernel("stuck", text).build().bytes
}

fn for_machine(machine: u8) -> Vec<u8> {
    const FLAGS_OFFSET: usize = 48;
    let mut object = EXAMPLE.to_vec();
    object[FLAGS_OFFSET] = machine;
    object
}

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

/// A temporary working directory.
struct Sandbox(tempfile::TempDir);

impl Sandbox {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for (name, bytes) in files {
            fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
            fs::write(sandbox.path(name), bytes).unwrap();
        }
        sandbox
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names: Vec<_> =
            entries.map(|it| it.unwrap().file_name().display().to_string()).collect();
        names.sort();
        names
    }

    fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o7777
    }

    fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn link(&self, name: &str, text: &str) {
        std::os::unix::fs::symlink(text, self.path(name)).unwrap();
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    fn run(&self, program: &str, arguments: &str) -> Outcome {
        let output = self.command(program, arguments).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Outcome { status: output.status.code().unwrap(), stdout, stderr }
    }

    /// Runs `gfxpatch rewrite`, which must end with `status`.
    #[track_caller]
    fn rewrite(&self, arguments: &str, status: i32) -> Outcome {
        let outcome = self.run(env!("CARGO_BIN_EXE_gfxpatch"), &format!("rewrite {arguments}"));
        assert_eq!(outcome.status, status, "{arguments}: {}", outcome.stderr);
        outcome
    }
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.to_lowercase().contains(&part.to_lowercase()), "{part:?} is not in:\n{text}");
}
