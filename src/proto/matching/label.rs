//! What messages and receives are matched by.

use crate::addr::Addr;

/// The most classes that get a hash table.
pub(super) const MAX_CLASSES: usize = 64;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub source: Option<Addr>,
    pub tag: u64,
}

/// What a receive accepts.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// Without a source it accepts any.
    pub label: Label,
    pub ignore: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class {
    ignore: u64,
    directed: bool,
}

impl Class {
    pub fn project(self, label: Label) -> Label {
        Label {
            source: label.source.filter(|_| self.directed),
            tag: label.tag & !self.ignore,
        }
    }
}

impl Pattern {
    pub(super) fn class(self) -> Class {
        Class {
            ignore: self.ignore,
            directed: self.label.source.is_some(),
        }
    }

    #[inline(always)]
    pub fn matches(self, label: Label) -> bool {
        (self.label.tag ^ label.tag) & !self.ignore == 0
            && (self.label.source.is_none() || self.label.source == label.source)
    }
}
