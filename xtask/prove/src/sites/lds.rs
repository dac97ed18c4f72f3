//! Sites that access LDS.

use gfxpatch_testkit::Random;

use crate::draft::{Draft, Role, Tuple};
use crate::wave::M0;

pub fn two_addresses(draft: &mut Draft) {
    let (dwords, stride) = (draft.random.pick(&[1, 2]), draft.random.pick(&[1, 64]));
    let limit = draft.random.pick(&[4, 128, 256]);
    let offsets = [(); 2].map(|()| draft.random.below(limit));
    let bytes = offsets.map(|offset| offset * stride * 4 * dwords);
    let address = draft.vector(Role::Src0, 1);
    let form = format!("2addr{}", if stride == 1 { "" } else { "_stride64" });
    let mut data = || [Role::Src1, Role::Src2].map(|role| draft.vector(role, dwords));
    let ([data0, data1], result) = (data(), draft.vector(Role::Dst, 2 * dwords));
    let width = 32 * dwords;
    let line = match draft.random.below(3) {
        0 => format!("ds_load_{form}_b{width} {result}, {address}"),
        1 => format!("ds_store_{form}_b{width} {address}, {data0}, {data1}"),
        _ => {
            let clobbers = |half, data: Tuple| {
                [address, data].iter().any(|one| one.overlaps(result.half(half)))
            };
            draft.vgprs.needed = u32::from(clobbers(0, data1) && clobbers(1, data0));
            draft.is_hopeless = offsets[0] == offsets[1];
            format!("ds_storexchg_{form}_rtn_b{width} {result}, {address}, {data0}, {data1}")
        }
    };
    draft.vgprs.needed += u32::from(bytes.iter().any(|&offset| offset > 0xffff));
    draft.push(format!("{line} offset0:{} offset1:{}\n s_wait_dscnt 0", offsets[0], offsets[1]));
    draft.fill(address, addresses_apart(bytes, 4 * dwords));
}

/// Gives addresses of any alignment, at which no two lanes meet: their order is not defined.
fn addresses_apart(offsets: [u32; 2], size: u32) -> impl FnMut(&mut Random) -> u32 {
    let mut taken: Vec<u32> = Vec::new();
    move |random| loop {
        let address = random.below(160 << 10);
        let places = offsets.map(|offset| address + offset);
        if taken.iter().all(|old| places.iter().all(|new| old.abs_diff(*new) >= size)) {
            taken.extend(places);
            return address;
        }
    }
}

pub fn address_by_lane(draft: &mut Draft) {
    let ignored = draft.random.pick(&[0, u32::MAX << 20]) & draft.random.word();
    draft.state.scalars[M0] = ignored | (4 * draft.random.below(60 << 10));
    let line = if draft.random.one_in(2) {
        format!("ds_load_addtid_b32 {}", draft.vector(Role::Dst, 1))
    } else {
        draft.vgprs.needed = 1;
        format!("ds_store_addtid_b32 {}", draft.vector(Role::Src1, 1))
    };
    let offset = draft.random.below(1 << 16);
    draft.push(format!("{line} offset:{offset}\n s_wait_dscnt 0"));
}
