//! The reading API, on objects that the test kit builds.

use gfxpatch::Target;
use gfxpatch::isa::WaveSize;
use gfxpatch::read::{FunctionKind, Limit, MetadataValue, Object};
use gfxpatch_testkit::{Builder, Random, function, kernel};

const LOOP: &str = "again: v_mov_b32 v9, 0x12345\n s_cbranch_scc1 again\n s_endpgm";

#[test]
fn every_target_is_read() {
    for target in Target::all() {
        let built = Builder::new(target).kernel("main", LOOP).function("leaf", "s_nop 1").build();
        let object = Object::parse(&built).unwrap();
        assert_eq!((object.target().name(), object.version()), (target.name(), 6));
        let found: Vec<_> = object.functions().iter().map(|f| (&*f.name, f.kind, f.size)).collect();
        assert_eq!(found, [("main", FunctionKind::Kernel, 16), ("leaf", FunctionKind::Device, 4)]);

        let main = &object.functions()[0];
        assert_eq!(main.wave, target.default_wave(), "{target:?}");
        let targets: Vec<_> = main.instructions().map(|line| line.branch_target()).collect();
        assert_eq!(targets, [None, Some(built.address("main")), None]);
        let in_literal = object.instruction_at(main.address + 5).unwrap();
        assert_eq!(in_literal.instruction.unwrap().to_string(), "v_mov_b32_e32 v9, 0x12345");
        assert!(object.instruction_at(main.address - 1).is_none());
    }
}

#[test]
fn a_kernel_shows_its_descriptor_and_its_metadata() {
    let main = kernel("main", LOOP).vgprs(105).private_bytes(48).user_sgprs(7).prefetch_lines(200);
    let built = Builder::named("gfx1200").with(main).build();
    let object = Object::parse(&built).unwrap();
    let [main] = &object.kernels().unwrap()[..] else { panic!("not one kernel") };
    assert_eq!((&*main.name, main.entry), ("main", built.address("main")));
    let descriptor = &main.descriptor;
    assert_eq!(descriptor.wave(), WaveSize::Wave32);
    assert_eq!((descriptor.vector_registers(), descriptor.private_bytes()), (Some(112), Some(48)));
    let fields = ["user_sgpr_count", "inst_pref_size", "float_denorm_mode_32", "ieee_mode"];
    assert_eq!(fields.map(|name| descriptor.get(name)), [Some(7), Some(200), Some(3), None]);
    assert_eq!(main.number(".vgpr_count"), Some(105));
    let flag = main.metadata.unwrap().get(".uses_dynamic_stack").unwrap();
    assert_eq!(flag.value(), MetadataValue::Flag(false));
    // The hardware rounds 112 up to 120.
    let occupancy = main.occupancy().unwrap();
    assert_eq!((occupancy.waves, occupancy.limit), (12, Limit::VectorRegisters));
}

#[test]
fn functions_tile_the_code_without_sizes_symbols_or_metadata() {
    let built = Builder::named("gfx1250")
        .with(function("hidden", ".long 0xffffffff").without_symbol())
        .with(kernel("first", LOOP).without_symbol())
        .with(kernel("second", LOOP).without_size())
        .without_metadata()
        .build();
    let object = Object::parse(&built).unwrap();
    let functions = object.functions();
    let names: Vec<_> = functions.iter().map(|function| &*function.name).collect();
    assert_eq!(names, [".text", "first", "second"]);
    assert!(functions.windows(2).all(|pair| pair[0].range().end == pair[1].address));
    assert!(functions[0].instructions().next().unwrap().instruction.is_none());
    assert!(object.kernels().unwrap().iter().all(|kernel| kernel.metadata.is_none()));
}

#[test]
fn damaged_objects_never_panic() {
    let built = Builder::named("gfx1250").kernel("main", LOOP).function("leaf", "s_nop 1").build();
    let (mut random, mut lines) = (Random::new(1), 0);
    for _ in 0..5000 {
        let mut bytes = built.to_vec();
        for _ in 0..4 {
            let at = random.below(bytes.len() as _) as usize;
            bytes[at] = random.below(256) as u8;
        }
        let Ok(object) = Object::parse(&bytes) else { continue };
        for kernel in object.kernels().into_iter().flatten() {
            let _ = (kernel.occupancy(), kernel.arguments().count());
            let _ = object.instruction_at(kernel.entry).map(|line| line.branch_target());
        }
        lines += object.functions().iter().flat_map(|f| f.instructions_and_padding()).count();
    }
    assert!(lines > 100_000, "only {lines} lines were read");
}
