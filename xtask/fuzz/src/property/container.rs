//! Files that hold code objects.

use std::num::NonZeroUsize;

use gfxpatch::container::objects;
use gfxpatch::{Budget, Error, Rewriter};

use super::accepted;

/// A host file may store up to 1 GiB of zeros, which would take too long to read again.
const LARGEST_REREAD: usize = 8 << 20;

/// The output holds the rewrite of each object of the input, and a second run leaves it alone. Code
/// that can only be read counts as accepted.
pub fn rewrite(input: &[u8]) -> bool {
    let (rewriter, budget) = (Rewriter::new(), Budget::new(Some(NonZeroUsize::MIN), 1 << 30));
    let old: Vec<_> = objects(input).filter_map(accepted).collect();
    let output = match rewriter.rewrite_container(input, &budget) {
        Ok(output) => output,
        Err(failures) => {
            let is_sealed = failures.0.iter().all(|it| matches!(it.error, Error::Sealed(_)));
            accepted(Err::<(), _>(failures));
            return is_sealed && !old.is_empty();
        }
    };
    let places = output.objects.iter().map(|object| &object.place);
    assert!(places.eq(old.iter().map(|object| &object.place)), "reading finds other objects");
    if output.bytes.len() > LARGEST_REREAD {
        return true;
    }
    let bytes = output.bytes.to_vec();
    assert_eq!(output.changed, bytes != input);
    let new: Vec<_> = objects(&bytes).filter_map(Result::ok).collect();
    assert_eq!(new.len(), old.len(), "the output has another number of objects");
    for (old, new) in old.iter().zip(&new) {
        let expected = match old.target {
            Ok(target) if rewriter.applies_to(target) => {
                rewriter.rewrite(&old.bytes).expect("it was rewritten in its container").bytes
            }
            _ => (*old.bytes).into(),
        };
        assert!(*new.bytes == *expected, "{:?} is not the rewrite of its object", old.place);
    }
    let again = rewriter.rewrite_container(&bytes, &budget).expect("the output can be rewritten");
    assert!(!again.changed, "a second run changes the output");
    !old.is_empty()
}
