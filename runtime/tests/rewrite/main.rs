//! The library as its users see it: code objects in, code objects and reports out.
//!
//! Inputs are built from assembly text. Outputs are loaded as the ROCm loader would load them, and
//! most are also run in the wave interpreter: the input on stepping B0, the output on A0.

mod address_map;
mod addresses;
mod api;
mod bad_input;
mod banks;
mod branches;
mod callers;
mod cases;
mod debug;
mod decoding;
mod descriptors;
mod endings;
mod entry;
mod examples;
mod functions;
mod fuzzed;
mod inline;
mod kernels;
mod legality;
mod neighbours;
mod objects;
mod offsets;
mod pinned;
mod pointers;
mod random_programs;
mod repeats;
mod room;
mod scratch;
mod shapes;
mod support;
mod tables;
mod threads;
mod verify;
