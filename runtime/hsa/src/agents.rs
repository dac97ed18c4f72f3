//! Asks the runtime which rule sets an agent needs. A failed query never counts as an answer.

use std::ffi::{CStr, c_int, c_void};

use gfxpatch::{RuleSet, Target};

use crate::api::{self, Core, GetInfo, Handle, Slot, Status, Visitor, check};

static ITERATE_AGENTS: Slot<unsafe extern "C" fn(Visitor, *mut c_void) -> Status> = Slot::at(56);
static AGENT_INFO: Slot<GetInfo> = Slot::at(64);
static ITERATE_ISAS: Slot<unsafe extern "C" fn(Handle, Visitor, *mut c_void) -> Status> =
    Slot::at(880);
static ISA_INFO: Slot<GetInfo> = Slot::at(888);

const ISA_NAME_LENGTH: c_int = 0;
const ISA_NAME: c_int = 1;
const ASIC_REVISION: c_int = 0xa012;

pub fn install(core: Core) {
    ITERATE_AGENTS.save(core);
    AGENT_INFO.save(core);
    ITERATE_ISAS.save(core);
    ISA_INFO.save(core);
}

/// The sets that some agent needs for code of this target, or of any if that is not known.
pub fn candidates(target: Option<&Target>) -> impl Iterator<Item = &'static RuleSet> {
    let targets =
        Target::all().filter(move |it| target.is_none_or(|only| it.name() == only.name()));
    targets.flat_map(Target::rule_sets).copied().filter(|set| set.agents.is_some())
}

/// The names of those candidates that an agent needs. A null handle stands for every agent.
pub fn needs(agent: Handle, target: Option<&Target>) -> Result<Vec<&'static str>, Status> {
    let mut needed = Vec::new();
    if candidates(target).next().is_none() {
        return Ok(needed);
    }
    for agent in if agent == Handle::default() { all()? } else { vec![agent] } {
        let Some(processor) = processor(agent)? else { continue };
        for set in candidates(target) {
            if let Some(agents) = &set.agents
                && agents.names.contains(&processor.as_str())
                && agents
                    .revisions
                    .map_or(Ok(true), |it| revision(agent).map(|found| it.contains(&found)))?
            {
                needed.push(set.name);
            }
        }
    }
    Ok(needed)
}

unsafe extern "C" fn collect(handle: Handle, list: *mut c_void) -> Status {
    // SAFETY: both callers pass a list of this type.
    unsafe { (*list.cast::<Vec<Handle>>()).push(handle) };
    api::SUCCESS
}

fn all() -> Result<Vec<Handle>, Status> {
    let mut agents: Vec<Handle> = Vec::new();
    // SAFETY: the list outlives the call.
    check(unsafe { ITERATE_AGENTS.saved()?(collect, (&raw mut agents).cast()) })?;
    Ok(agents)
}

/// The processor in the name of the agent's first ISA. A CPU has none.
fn processor(agent: Handle) -> Result<Option<String>, Status> {
    let (mut isas, mut length) = (Vec::<Handle>::new(), 0u32);
    // SAFETY: the list outlives the call.
    check(unsafe { ITERATE_ISAS.saved()?(agent, collect, (&raw mut isas).cast()) })?;
    let Some(&isa) = isas.first() else { return Ok(None) };
    // SAFETY: the length is a 32-bit number.
    check(unsafe { ISA_INFO.saved()?(isa, ISA_NAME_LENGTH, (&raw mut length).cast()) })?;
    // The length may or may not count a NUL.
    let mut name = vec![0u8; length as usize + 1];
    // SAFETY: the buffer has the length that the runtime gave.
    check(unsafe { ISA_INFO.saved()?(isa, ISA_NAME, name.as_mut_ptr().cast()) })?;
    let name = CStr::from_bytes_until_nul(&name).map_err(|_| api::ERROR)?.to_string_lossy();
    let (_, processor) = name.split_once("--").ok_or(api::ERROR)?;
    Ok(processor.split(':').next().map(str::to_owned))
}

fn revision(agent: Handle) -> Result<u32, Status> {
    let mut revision = 0u32;
    // SAFETY: the revision is a 32-bit number.
    check(unsafe { AGENT_INFO.saved()?(agent, ASIC_REVISION, (&raw mut revision).cast()) })?;
    Ok(revision)
}
