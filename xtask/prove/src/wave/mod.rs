//! An interpreter for one gfx1250 wave, on either stepping.
//!
//! Each module below has a `find` that gives the semantics of its mnemonics, one line each.

mod control;
mod convert;
mod dpp;
mod errata;
mod fault;
pub(crate) mod float;
mod hazards;
mod lds;
mod matrix;
mod memory;
mod registers;
mod scalar;
mod vector;

use std::collections::BTreeMap;

use gfxpatch::Target;
use gfxpatch::isa::{Instruction, Isa, WaveSize};
use gfxpatch_testkit::{Loaded, assemble};

pub use fault::{Fault, Stop};
pub use registers::{EXEC, M0, VCC};

/// The number of lanes in a wave.
pub const LANES: usize = 32;
/// The number of VGPRs, over all banks.
pub const VGPRS: usize = 1024;
/// The number of SGPRs.
pub const SGPRS: usize = 106;
/// MODE.FP16_OVFL.
pub const SATURATE: u32 = 1 << 23;
/// Where objects are loaded. Code soon crosses a multiple of 2^32, so a lost carry shows.
pub const LOAD_ADDRESS: u64 = 0x7f12_ffff_e000;
const MOST_STEPS: usize = 5_000_000;

/// One VGPR.
pub type Lanes = [u32; LANES];
type Semantics = fn(&mut Wave, &Instruction);

/// The hardware that a wave runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stepping {
    /// What compilers assume.
    B0,
    /// The same, except that a tensor load with a multicast mask hangs outside a cluster.
    StrictB0,
    /// With every known erratum.
    A0,
}

/// What a program can name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct State {
    /// By operand code, so with [`VCC`], [`M0`] and [`EXEC`].
    pub scalars: [u32; 128],
    /// By physical number.
    pub vectors: Vec<Lanes>,
    /// The scalar condition code.
    pub scc: bool,
    /// The MODE register, which holds the banks.
    pub mode: u32,
    /// The words of LDS that were written, by address.
    pub lds: BTreeMap<u32, u32>,
}

impl Default for State {
    /// All lanes are on, and every register holds a value that tells which it is.
    fn default() -> Self {
        let scalar = |index| if index < SGPRS { 0xbeef_0000 + index as u32 } else { 0 };
        let mut scalars = std::array::from_fn(scalar);
        scalars[EXEC] = u32::MAX;
        let vector =
            |index| std::array::from_fn(|lane| 0xdead_0000 + (LANES * index + lane) as u32);
        let vectors = (0..VGPRS).map(vector).collect();
        Self { scalars, vectors, scc: false, mode: 0xf0, lds: BTreeMap::new() }
    }
}

/// What the rest of the GPU sees of a wave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A store to global memory.
    Store {
        /// The lanes that took part. The others hold zeros below.
        exec: u32,
        /// The address of each lane.
        addresses: Box<[u64; LANES]>,
        /// One entry for each dword.
        data: Vec<Lanes>,
    },
    /// A tensor operation, or a load that a cluster could share.
    Transfer {
        /// What was asked for: a tensor's descriptor less its mask, or a size and addresses.
        request: Vec<u64>,
        /// The workgroups that receive the data. With none, this one loads for itself.
        receivers: u16,
    },
    /// A signal to this barrier.
    Signal(i32),
}

/// One wave and the memory that it sees.
pub struct Wave {
    /// Its registers and LDS.
    pub state: State,
    /// What it has done, in order.
    pub events: Vec<Event>,
    /// The instructions that it has run, each with its address in the object.
    pub trace: Vec<(u64, Instruction)>,
    /// The number of its cluster, or 0 outside one.
    pub cluster: u32,
    isa: &'static Isa,
    stepping: Stepping,
    image: Vec<u8>,
    /// The address of the next instruction, or `None` once the wave has ended.
    pc: Option<u64>,
    allocated_vgprs: usize,
    private_bytes: u32,
    /// Words of private memory, by lane and address.
    private: BTreeMap<(usize, u32), u32>,
    /// Of the instruction that is running.
    dpp: Option<dpp::Dpp>,
    hazards: hazards::Hazards,
    owed: errata::Owed,
    fault: Option<Fault>,
}

impl Wave {
    /// A wave at the entry of `kernel`, with the registers and the stack that its descriptor gives.
    pub fn launch(object: &Loaded, kernel: &str, stepping: Stepping, state: State) -> Self {
        let descriptor = object.descriptor(kernel);
        Self {
            pc: Some(LOAD_ADDRESS + descriptor.entry),
            allocated_vgprs: descriptor.vgprs as usize,
            private_bytes: descriptor.private_bytes * u32::from(descriptor.has_private_segment),
            ..Self::new(object.target, object.relocated(LOAD_ADDRESS), stepping, state)
        }
    }

    /// Runs the device function at `address`, with every register, until it returns through s[30:31].
    pub fn run_function(
        object: &Loaded,
        address: u64,
        stepping: Stepping,
        mut state: State,
    ) -> Result<Self, Stop> {
        let mut image = object.relocated(LOAD_ADDRESS);
        image.resize(image.len().next_multiple_of(4), 0);
        let end = LOAD_ADDRESS + image.len() as u64;
        image.extend(assemble(object.target, "s_endpgm")[0].to_le_bytes());
        state.scalars[30..32].copy_from_slice(&[end as u32, (end >> 32) as u32]);
        let pc = Some(LOAD_ADDRESS + address);
        let mut wave = Self { pc, ..Self::new(object.target, image, stepping, state) };
        wave.run().map(|()| wave)
    }

    /// A wave with every register, at the first byte of `image`.
    pub fn new(target: &Target, image: Vec<u8>, stepping: Stepping, state: State) -> Self {
        Self {
            state,
            events: Vec::new(),
            trace: Vec::new(),
            cluster: 0,
            isa: target.isa(),
            stepping,
            image,
            pc: Some(LOAD_ADDRESS),
            allocated_vgprs: VGPRS,
            private_bytes: 0,
            private: BTreeMap::new(),
            dpp: None,
            hazards: hazards::Hazards::default(),
            owed: errata::Owed::default(),
            fault: None,
        }
    }

    /// Runs until the wave ends.
    pub fn run(&mut self) -> Result<(), Stop> {
        while let Some(pc) = self.pc {
            let address = pc.wrapping_sub(LOAD_ADDRESS);
            let bytes = self.image.get(address as usize..).filter(|_| address % 4 == 0);
            let instruction = bytes.and_then(|bytes| self.isa.decode(bytes, WaveSize::Wave32));
            match instruction {
                None => self.fail(Fault::NoInstruction),
                Some(_) if self.trace.len() == MOST_STEPS => self.fail(Fault::Endless),
                Some(instruction) => {
                    self.pc = Some(pc + 4 * instruction.words().len() as u64);
                    self.execute(&instruction);
                    self.trace.push((address, instruction));
                }
            }
            if let Some(fault) = self.fault.take() {
                let instruction = instruction.map(|one| one.to_string()).unwrap_or_default();
                return Err(Stop { address, instruction, fault });
            }
        }
        Ok(())
    }

    fn execute(&mut self, instruction: &Instruction) {
        if instruction.second_opcode().is_some() {
            return self.execute_halves(instruction);
        }
        let Some(semantics) = find(instruction.mnemonic()) else {
            return self.fail(Fault::Unimplemented("this opcode"));
        };
        let is_vector = instruction.mnemonic().starts_with("v_");
        self.dpp = is_vector.then(|| dpp::Dpp::of(instruction, self.state.scalars[EXEC])).flatten();
        if self.stepping == Stepping::A0 {
            self.check_errata(instruction);
        }
        self.hazards.begin(instruction);
        semantics(self, instruction);
    }

    /// Runs a VOPD instruction as two plain ones, if the second does not read the first's result.
    fn execute_halves(&mut self, instruction: &Instruction) {
        let text = instruction.to_string().replace("v_dual_", "v_");
        let halves = text.split("::").flat_map(|half| self.isa.assemble(half, WaveSize::Wave32));
        let reads = |half: &Instruction, number| {
            let mut sources = half.operands().skip(1);
            sources.any(|source| self.physical(&source) == Some(number))
        };
        match Vec::from_iter(halves)[..] {
            [first, second] if !reads(&second, self.destination(&first)) => {
                self.execute(&first);
                self.execute(&second);
            }
            _ => self.fail(Fault::Unimplemented("this pair")),
        }
    }

    /// Stops the wave after this instruction. The first fault counts.
    fn fail(&mut self, fault: Fault) {
        self.fault.get_or_insert(fault);
    }

    fn active_lanes(&self) -> impl Iterator<Item = usize> + use<> {
        let exec = self.state.scalars[EXEC];
        (0..LANES).filter(move |lane| exec >> lane & 1 != 0)
    }
}

fn find(mnemonic: &str) -> Option<Semantics> {
    let alu = [control::find, scalar::find, vector::find, convert::find, matrix::find];
    alu.into_iter().chain([lds::find, memory::find]).find_map(|find| find(mnemonic))
}

/// Whether the interpreter can run this mnemonic.
pub fn implements(mnemonic: &str) -> bool {
    find(mnemonic).is_some()
}

/// `width` bits of an instruction, counted from bit 0 of its first word.
fn bits(instruction: &Instruction, first: usize, width: u32) -> u32 {
    instruction.words()[first / 32] >> (first % 32) & u32::MAX >> (32 - width)
}

fn per_lane<T>(value: impl FnMut(usize) -> T) -> [T; LANES] {
    std::array::from_fn(value)
}
