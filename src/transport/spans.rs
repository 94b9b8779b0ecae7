//! Translates the counts of an inner stream, such as its unacknowledged bytes, to the outer one.

use std::collections::VecDeque;

/// The kernel is not asked about fewer spans than this only to forget some.
const MIN_KEPT: usize = 32;

/// The writes to an inner stream that its peer may lack, oldest first.
#[derive(Default)]
pub struct Spans {
    /// Where each ends in the inner stream, and begins in the outer one.
    all: VecDeque<(u64, u64)>,
    /// The length of the inner stream.
    written: u64,
    /// How many were left when the kernel was last asked.
    kept: usize,
}

impl Spans {
    /// The inner stream has taken `count` bytes.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.written += count as u64;
    }

    /// Ends a span here, which has carried the outer stream from `start`. It may ask how many bytes
    /// of the inner stream are `unacked`.
    #[inline]
    pub fn close(&mut self, start: u64, unacked: impl FnOnce() -> usize) {
        self.all.push_back((self.written, start));
        if self.all.len() >= MIN_KEPT.max(2 * self.kept) {
            let acked = self.first(unacked());
            self.all.drain(..acked);
            self.all.shrink_to(MIN_KEPT.max(2 * self.all.len()));
            self.kept = self.all.len();
        }
    }

    /// Where in the outer stream the span begins that has the first of the last `behind` bytes.
    pub fn start_of(&self, behind: usize) -> Option<u64> {
        self.all.get(self.first(behind)).map(|&(_, start)| start)
    }

    fn first(&self, behind: usize) -> usize {
        let done = self.written.saturating_sub(behind as u64);
        self.all.partition_point(|&(end, _)| end <= done)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    proptest::proptest! {
        #[test]
        fn it_finds_the_oldest_write_that_is_not_all_acknowledged(
            writes in vec((1..100usize, 1..100u64, 0..3000usize), 1..300),
        ) {
            let (mut spans, mut model) = (Spans::default(), Vec::new());
            let (mut inner, mut outer, mut acked) = (0, 0, 0);
            for (count, len, lag) in writes {
                inner += count;
                acked = inner.saturating_sub(lag).max(acked);
                spans.advance(count);
                spans.close(outer, || inner - acked);
                model.push((inner, outer));
                outer += len;
                let oldest = model.iter().find(|&&(end, _)| end > acked);
                assert_eq!(spans.start_of(inner - acked), oldest.map(|span| span.1));
            }
        }
    }
}
