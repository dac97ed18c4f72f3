//! What a site is, and what must stand in its place.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use crate::listing::{Line, Listing, first_register};

const TENSOR_LOAD: &str = "tensor_load_to_lds";
const MODE_ID: u32 = 1;

fn has_two_addresses(line: &Line) -> bool {
    line.text.starts_with("ds_") && line.mnemonic().contains("_2addr_")
}

fn writes_mode(line: &Line) -> bool {
    line.text.starts_with("s_setreg_") && line.words[0] & 0x3f == MODE_ID
}

/// The register that holds a tensor load's multicast mask, and the instruction that clears that.
fn mask_of(load: &Line) -> Option<(String, String)> {
    let register = format!("s{}", first_register(load.operands().get(1)?)?);
    let clear = format!("s_pack_hh_b32_b16 {register}, 0, {register}");
    Some((register, clear))
}

pub fn none_left(listing: &Listing) -> Result<()> {
    let targets: HashSet<_> = listing.0.iter().filter_map(Line::branch_target).collect();
    for (index, line) in listing.0.iter().enumerate() {
        // Every path must pass the guards, so no branch may land after the first.
        let follows = |guards: &[&str]| {
            index.checked_sub(guards.len()).is_some_and(|first| {
                listing.0[first..index].iter().map(|line| &line.text).eq(guards)
                    && listing.0[first + 1..=index].iter().all(|it| !targets.contains(&it.address))
            })
        };
        let is_left = match line.mnemonic() {
            "s_clause" => true,
            TENSOR_LOAD => !mask_of(line).is_some_and(|(_, clear)| follows(&[&clear])),
            _ => has_two_addresses(line) || writes_mode(line) && !follows(&["v_nop", "v_nop"]),
        };
        ensure!(!is_left, "site left: {line}");
    }
    Ok(())
}

/// If `old` is a site, checks the replacement with which `new` starts, and gives its length.
pub fn replacement(old: &Line, new: &[Line]) -> Result<Option<usize>> {
    let choices = if old.mnemonic() == "s_clause" {
        vec![vec!["s_nop 0".to_owned()]]
    } else if has_two_addresses(old) {
        vec![split(old).with_context(|| format!("the checker cannot split {old}"))?]
    } else if writes_mode(old) {
        // `none_left` has seen to it that there are two in all.
        (0..=2)
            .map(|count| [vec!["v_nop".into(); count], vec![old.text.clone()]].concat())
            .collect()
    } else if old.mnemonic() == TENSOR_LOAD {
        masked(old, new).with_context(|| format!("the checker cannot mask {old}"))?
    } else {
        return Ok(None);
    };
    let texts = |count| new.iter().take(count).map(|line| &line.text);
    match choices.iter().find(|choice| texts(choice.len()).eq(choice.iter())) {
        Some(choice) => Ok(Some(choice.len())),
        None => bail!("wrong replacement for {old}: {:?}", texts(5).collect::<Vec<_>>()),
    }
}

fn masked(load: &Line, new: &[Line]) -> Option<Vec<Vec<String>>> {
    let ((register, clear), load) = (mask_of(load)?, &load.text);
    let spare = new.get(1).and_then(|line| line.operands().first().copied()).unwrap_or_default();
    let wait = || "s_wait_xcnt 0x0".to_owned();
    let save = format!("s_mov_b32 {spare}, {register}");
    let restore = format!("s_mov_b32 {register}, {spare}");
    Some(vec![
        vec![wait(), save, clear.clone(), load.clone(), wait(), restore],
        vec![wait(), clear, load.clone()],
        vec![load.clone()],
    ])
}

/// The two halves of a load or store in a safe order, and the drain.
fn split(line: &Line) -> Option<Vec<String>> {
    let (operation, form) = line.mnemonic().split_once("_2addr_")?;
    let (width, suffix) = if form.ends_with("b64") { (2, "b64") } else { (1, "b32") };
    let scale = 4 * width * if form.starts_with("stride64") { 64 } else { 1 };
    let operands = line.operands();
    let offset = |half: u32| {
        let name = format!("offset{half}:");
        let given = operands.iter().find_map(|operand| operand.strip_prefix(&name)?.parse().ok());
        given.map_or(String::new(), |index: u32| format!(" offset:{}", index * scale))
    };
    let mut halves = Vec::new();
    match (operation, &operands[..]) {
        ("ds_load", [destination, address, ..]) => {
            let base = first_register(destination)?;
            for half in 0..2 {
                let first = base + half * width;
                let part = if width == 1 {
                    format!("v{first}")
                } else {
                    format!("v[{first}:{}]", first + 1)
                };
                halves.push(format!("ds_load_{suffix} {part}, {address}{}", offset(half)));
            }
            if (base..base + width).contains(&first_register(address)?) {
                halves.reverse();
            }
        }
        ("ds_store", [address, first, second, ..]) => {
            halves.push(format!("ds_store_{suffix} {address}, {first}{}", offset(0)));
            if offset(0) != offset(1) {
                halves.push(format!("ds_store_{suffix} {address}, {second}{}", offset(1)));
            }
        }
        _ => return None,
    }
    halves.push("s_wait_dscnt 0x0".into());
    Some(halves)
}
