//! Gives the runtime the rewritten bytes at each load, and keeps them alive.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gfxpatch::{Rewriter, Target};

use crate::api::{self, Core, Destroy, Handle, Options, Slot, Status, check};
use crate::buffer::Buffer;
use crate::settings::{self, Settings, say};
use crate::{agents, cache, guarded, lock, readers};

type Out = *mut Handle;

static DESTROY: Slot<Destroy> = Slot::at(688);
static LOAD_DEPRECATED: Slot<unsafe extern "C" fn(Handle, Handle, Handle, Options) -> Status> =
    Slot::at(696);
static LOAD_PROGRAM: Slot<unsafe extern "C" fn(Handle, Handle, Options, Out) -> Status> =
    Slot::at(968);
static LOAD_AGENT: Slot<unsafe extern "C" fn(Handle, Handle, Handle, Options, Out) -> Status> =
    Slot::at(976);

const MOST_LINES: usize = 20;

/// The runtime points at these bytes, for debuggers and profilers, until the executable is gone.
static IN_USE: Mutex<BTreeMap<Handle, Vec<Arc<Buffer>>>> = Mutex::new(BTreeMap::new());

pub fn install(core: Core) {
    agents::install(core);
    DESTROY.hook(core, destroy);
    LOAD_DEPRECATED.hook(core, load_deprecated);
    LOAD_PROGRAM.hook(core, load_program);
    LOAD_AGENT.hook(core, load_agent);
}

pub fn remove(core: Core) {
    DESTROY.unhook(core, destroy);
    LOAD_DEPRECATED.unhook(core, load_deprecated);
    LOAD_PROGRAM.unhook(core, load_program);
    LOAD_AGENT.unhook(core, load_agent);
    cache::clear();
    // Exit handlers still read them, and no later call says when they may go.
    std::mem::forget(std::mem::take(&mut *lock(&IN_USE)));
}

fn fail(status: Status, reason: impl std::fmt::Display) -> Status {
    say(format_args!("error: the load fails: {reason}"));
    status
}

/// The rules for code of a target on an agent, unless none applies. `None` is code unseen.
fn choose(
    agent: Handle,
    target: Option<&Target>,
    settings: &Settings,
) -> Result<Option<(Vec<String>, Rewriter)>, Status> {
    let needed = agents::needs(agent, target).map_err(|status| {
        fail(
            api::INVALID_AGENT,
            format_args!("the agent's name or revision is unknown (status {status:#x})"),
        )
    })?;
    let rules: Vec<_> =
        needed.into_iter().map(str::to_owned).chain(settings.rules.clone()).collect();
    // HIP has taken each kernel's private size from the original, so a spill would get no memory.
    let rewriter = Rewriter::new().forbid_spills(true).rules(&rules);
    let rewriter =
        rewriter.map_err(|error| fail(api::ERROR, format_args!("{}: {error}", settings::RULES)))?;
    let applies = target.map_or(!rules.is_empty(), |target| rewriter.applies_to(target));
    Ok(applies.then_some((rules, rewriter)))
}

/// What to load in place of a reader's content, if anything.
unsafe fn rewrite(agent: Handle, reader: Handle) -> Result<cache::Output, Status> {
    let settings = Settings::current();
    let Some(source) = readers::source(reader) else {
        return match choose(agent, None, &settings)? {
            Some(_) => Err(fail(api::INVALID_READER, "the content of its reader is unknown")),
            None => Ok(None),
        };
    };
    // SAFETY: the caller is loading from this reader.
    let input = unsafe { source.bytes() };
    let Some(target) = readers::target_of(input) else { return Ok(None) };
    let Some((rules, rewriter)) = choose(agent, Some(target), &settings)? else {
        settings.log(format_args!("an object for {} needs no rule on this agent", target.name()));
        return Ok(None);
    };
    if agent == Handle::default() {
        return Err(fail(
            api::INCOMPATIBLE_ARGUMENTS,
            "it names no agent, yet some agent needs a rewrite",
        ));
    }
    cache::rewrite(input, &rules, &rewriter, &settings)?.map_err(|error| {
        let lines = error.lines();
        lines.iter().take(MOST_LINES).for_each(|line| say(format_args!("error: {line}")));
        let (size, name, count) = (input.len(), target.name(), lines.len());
        let hint = match rewriter.forbid_spills(false).rewrite(input) {
            Ok(_) => ". With spills, `gfxpatch rewrite` can fix it ahead of time",
            Err(_) => "",
        };
        let reason =
            format_args!("{size} bytes for {name} cannot be rewritten; faults: {count}{hint}");
        fail(api::INVALID_CODE_OBJECT, reason)
    })
}

unsafe extern "C" fn load_agent(
    executable: Handle,
    agent: Handle,
    reader: Handle,
    options: Options,
    loaded: Out,
) -> Status {
    // SAFETY: the program's arguments go to the function that they were meant for, or else with a
    // reader of bytes that live as long as the executable.
    guarded(|| unsafe {
        let load = LOAD_AGENT.saved()?;
        let Some(bytes) = rewrite(agent, reader)? else {
            return check(load(executable, agent, reader, options, loaded));
        };
        let (destroy_reader, mut reader) = (readers::DESTROY.saved()?, Handle::default());
        check(readers::FROM_MEMORY.saved()?(bytes.as_ptr().cast(), bytes.len(), &raw mut reader))?;
        // Even a load that fails may leave the runtime with a pointer.
        lock(&IN_USE).entry(executable).or_default().push(bytes);
        let status = load(executable, agent, reader, options, loaded);
        destroy_reader(reader);
        check(status)
    })
}

unsafe extern "C" fn load_program(
    executable: Handle,
    reader: Handle,
    options: Options,
    loaded: Out,
) -> Status {
    // SAFETY: the program's arguments go to the function that they were meant for.
    guarded(|| unsafe {
        rewrite(Handle::default(), reader)?;
        check(LOAD_PROGRAM.saved()?(executable, reader, options, loaded))
    })
}

unsafe extern "C" fn load_deprecated(
    executable: Handle,
    agent: Handle,
    object: Handle,
    options: Options,
) -> Status {
    guarded(|| {
        if choose(agent, None, &Settings::current())?.is_some() {
            return Err(fail(
                api::INCOMPATIBLE_ARGUMENTS,
                "hsa_executable_load_code_object hides the code",
            ));
        }
        // SAFETY: the program's arguments go to the function that they were meant for.
        check(unsafe { LOAD_DEPRECATED.saved()?(executable, agent, object, options) })
    })
}

unsafe extern "C" fn destroy(executable: Handle) -> Status {
    guarded(|| {
        let destroy = DESTROY.saved()?;
        // Once the executable is gone, another thread may be given the same handle.
        let mut kept = lock(&IN_USE).remove(&executable).unwrap_or_default();
        // SAFETY: the program's arguments go to the function that they were meant for.
        check(unsafe { destroy(executable) })
            .inspect_err(|_| lock(&IN_USE).entry(executable).or_default().append(&mut kept))
    })
}
