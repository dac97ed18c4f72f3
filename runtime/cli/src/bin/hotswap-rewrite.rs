//! Stands in for the `hotswap-rewrite` program of AMD's tests: same arguments, lines and statuses.
//!
//! Those lines go to stdout, failures too. The reasons behind them go to stderr.

use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use gfxpatch::hotswap::{FLAGS, Failure, Options, Request, Status};
use gfxpatch::{Error, Output, Report};
use gfxpatch_cli::input::Input;
use gfxpatch_cli::output::{self, Streamed};
use gfxpatch_cli::terminal;

const USAGE: &str = "usage: hotswap-rewrite <elf_file> <source_isa> <target_isa> [--output <path>] \
    [--dump <path>] [--check-idempotent] [--expect-status <name>] [--entry-trampolines] \
    [--strict-mode] [--zero-size] [--bad-options-size] [--bad-options-flags]";
/// The lowest flag that has no meaning.
const UNKNOWN_FLAG: u64 = 1 << FLAGS.len();

#[derive(Default)]
struct Switches {
    output: Option<PathBuf>,
    dump: Option<PathBuf>,
    expected_status: Option<OsString>,
    checks_idempotence: bool,
    empties_input: bool,
    options: Options,
}

impl Switches {
    /// Fails with the argument that it does not know. The grammar is too strict for clap: it has no
    /// `=` form and no `--help`, and a value may look like an option.
    fn parse(arguments: &[OsString]) -> Result<Self, &OsString> {
        let mut switches = Self::default();
        let mut arguments = arguments.iter();
        while let Some(argument) = arguments.next() {
            let mut value = || arguments.next().ok_or(argument);
            match argument.to_str().ok_or(argument)? {
                "--output" => switches.output = Some(value()?.into()),
                "--dump" => switches.dump = Some(value()?.into()),
                "--expect-status" => switches.expected_status = Some(value()?.clone()),
                "--check-idempotent" => switches.checks_idempotence = true,
                "--zero-size" => switches.empties_input = true,
                "--bad-options-size" => switches.options.size = 0,
                "--bad-options-flags" => switches.options.flags |= UNKNOWN_FLAG,
                name => {
                    let (flag, _) = FLAGS.iter().find(|flag| flag.1 == name).ok_or(argument)?;
                    switches.options.flags |= flag;
                }
            }
        }
        Ok(switches)
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [] => say(format_args!("NULL_ARGS: {}", status(&Request::default().rewrite(&[])))),
        [file, source, target, rest @ ..] => match Switches::parse(rest) {
            Ok(switches) => {
                let (source, target) = (source.to_str(), target.to_str());
                run(
                    file.as_ref(),
                    &Request { source, target, options: switches.options },
                    &switches,
                )
            }
            Err(argument) => {
                terminal::message(format_args!("error: unknown argument: {}", argument.display()));
                return ExitCode::FAILURE;
            }
        },
        _ => Err(USAGE.to_owned()),
    };
    outcome.map_or_else(
        |reason| {
            let _ = say(format_args!("FAILED: {reason}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// An error is the text of the `FAILED` line.
fn run(file: &Path, request: &Request, switches: &Switches) -> Result<(), String> {
    let input = Input::open(file).map_err(|error| cannot_open(file, error))?;
    let old = input.load();
    if old.is_empty() {
        return Err("fread".to_owned());
    }
    let say_status = |status: Status| say(format_args!("RESULT: {status}"));
    let write = |path, new: &Output| {
        output::write_named(path, &Streamed(new), &input.metadata)
            .map_err(|error| cannot_open(path, error))
    };
    let deliver = |new: &Output| {
        if let Some(path) = &switches.output {
            write(path, new)?;
        } else if switches.dump.is_some() || switches.checks_idempotence {
            switches.dump.as_deref().map_or(Ok(()), |path| write(path, new))?;
            say("REWRITE: SUCCESS")?;
            let check = || check_idempotence(request, &new.to_vec());
            return if switches.checks_idempotence { check() } else { Ok(()) };
        } else if new.size() != old.len() {
            return Err(format!("output size {} != input size {}", new.size(), old.len()));
        } else if new.to_vec() != old {
            return Err("output content differs from input".to_owned());
        }
        say_status(Status::Success)
    };
    let given = if switches.empties_input { &[] } else { old };
    if let Some(expected) = &switches.expected_status {
        let status = status(&rewrite(request, given, |_| ()));
        say_status(status)?;
        return match *expected == *status.to_string() {
            true => Ok(()),
            false => Err(format!("expected status {}, saw {status}", expected.display())),
        };
    }
    rewrite(request, given, deliver).unwrap_or_else(|failure| match failure.status() {
        Status::InvalidArgument => say_status(Status::InvalidArgument),
        status => Err(format!("unexpected error status {status}")),
    })
}

fn check_idempotence(request: &Request, first: &[u8]) -> Result<(), String> {
    match rewrite(request, first, |second| second.to_vec()) {
        Ok(second) if second == first => say("IDEMPOTENT: YES"),
        Ok(second) => say(format_args!("IDEMPOTENT: NO ({} vs {})", second.len(), first.len())),
        Err(failure) => {
            Err(format!("idempotent rewrite failed with status {}", failure.status() as u8))
        }
    }
}

fn rewrite<R>(
    request: &Request,
    input: &[u8],
    deliver: impl FnOnce(&Output) -> R,
) -> Result<R, Failure> {
    let is_verbose = std::env::var_os("AMD_COMGR_EMIT_VERBOSE_LOGS").is_some_and(|set| set != "0");
    let result = request.rewrite_with(input, |report: Report, output| {
        for (rule, count) in report.sites.iter().filter(|_| is_verbose) {
            explain(format_args!("{rule}: {count} fixed"));
        }
        deliver(output)
    });
    match &result {
        Ok(_) => {}
        Err(Failure::Rewrite(Error::Refused(refusals))) => {
            refusals.iter().for_each(|refusal| explain(format_args!("refused {refusal}")));
        }
        Err(failure) => explain(failure),
    }
    result
}

fn status<T>(result: &Result<T, Failure>) -> Status {
    result.as_ref().map_or_else(Failure::status, |_| Status::Success)
}

fn cannot_open(path: &Path, error: std::io::Error) -> String {
    explain(format_args!("{}: {error}", path.display()));
    format!("fopen : {}", path.display())
}

fn say(line: impl Display) -> Result<(), String> {
    terminal::result(&(terminal::printable(line) + "\n")).map_err(|error| format!("{error:#}"))
}

fn explain(reason: impl Display) {
    terminal::message(format_args!("hotswap: {reason}"));
}
