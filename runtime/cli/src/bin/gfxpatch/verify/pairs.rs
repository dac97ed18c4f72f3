//! Pairs the objects of two inputs: files by their path in the folder, and objects by position.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use gfxpatch_cli::walk::{Failure, Filter, Object};

pub enum Pair {
    Both(Object, Object),
    OnlyOld(Object),
    OnlyNew(Object),
    Unreadable(Failure),
}

/// The path of an object's file inside `root`. It is empty if `root` is that file.
fn key(root: &Path, found: &Result<Object, Failure>) -> PathBuf {
    let file = found.as_ref().map_or_else(|failure| &failure.file, |object| &object.file);
    file.strip_prefix(root).unwrap_or(file).to_owned()
}

/// Both walks go by name, so a file that one of them lacks does not shift the others.
pub fn pairs(filter: &Filter, old: &Path, new: &Path) -> impl Iterator<Item = Pair> + Send {
    let (mut olds, mut news) = (filter.objects(old).peekable(), filter.objects(new).peekable());
    std::iter::from_fn(move || {
        let order = match (olds.peek(), news.peek()) {
            (Some(first), Some(second)) => key(old, first).cmp(&key(new, second)),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        Some(match (olds.next_if(|_| order.is_le()), news.next_if(|_| order.is_ge())) {
            (Some(Err(failure)), _) | (_, Some(Err(failure))) => Pair::Unreadable(failure),
            (Some(Ok(old)), Some(Ok(new))) => Pair::Both(old, new),
            (Some(Ok(old)), None) => Pair::OnlyOld(old),
            (None, Some(Ok(new))) => Pair::OnlyNew(new),
            (None, None) => return None,
        })
    })
}
