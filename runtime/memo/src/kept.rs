//! Keeps a memo on its thread from one call to the next, since the functions and objects of one
//! library repeat each other's instructions.

use std::cell::Cell;
use std::thread::LocalKey;

/// The thread-local place of a value, which holds only for some scope `S`, such as one GPU.
pub type Kept<S, T> = Cell<Option<Box<(S, T)>>>;

/// Lends the thread's own value if it has one for `scope`, and else a `new` one.
#[inline(always)]
pub fn with_kept<S: PartialEq, T, R>(
    place: &'static LocalKey<Kept<S, T>>,
    scope: S,
    new: impl FnOnce() -> T,
    work: impl FnOnce(&mut T) -> R,
) -> R {
    let kept = place.try_with(Cell::take).ok().flatten().filter(|kept| kept.0 == scope);
    let mut kept = kept.unwrap_or_else(|| Box::new((scope, new())));
    let result = work(&mut kept.1);
    // A thread that is ending has nowhere to keep it.
    let _ = place.try_with(|place| place.set(Some(kept)));
    result
}
