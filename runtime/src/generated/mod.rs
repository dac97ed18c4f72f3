pub static TARGETS: &[&[crate::target::Target]] = &[];
