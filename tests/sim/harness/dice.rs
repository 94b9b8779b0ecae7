//! The source of all choices: a seed, or the input of a fuzzer.

pub enum Dice {
    Seeded(u64),
    /// It gives zeros once it has run out.
    Scripted(std::vec::IntoIter<u8>),
}

impl Dice {
    pub fn scripted(script: &[u8]) -> Self {
        Self::Scripted(Vec::from(script).into_iter())
    }

    pub fn is_spent(&self) -> bool {
        matches!(self, Self::Scripted(script) if script.len() == 0)
    }

    /// A number of which at least the low `bytes` are arbitrary.
    fn roll(&mut self, bytes: u32) -> u64 {
        match self {
            // SplitMix64, so that a seed means the same whatever the versions of other crates.
            Self::Seeded(state) => {
                *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
                let word = (*state ^ *state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
                let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
                word ^ word >> 31
            }
            Self::Scripted(script) => script
                .take(bytes as usize)
                .fold(0, |word, byte| word << 8 | u64::from(byte)),
        }
    }

    pub fn word(&mut self) -> u64 {
        self.roll(8)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        let bits = usize::BITS - (limit - 1).leading_zeros();
        (self.roll(bits.div_ceil(8)) % limit as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    /// Up to `limit`, with each order of magnitude about as likely as any other.
    pub fn size(&mut self, limit: usize) -> usize {
        let bits = self.below((usize::BITS - limit.leading_zeros()) as usize + 1);
        self.below(limit.min(1 << bits) + 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn any<T>(&mut self, choices: impl Iterator<Item = T>) -> Option<T> {
        let mut all: Vec<T> = choices.collect();
        (!all.is_empty()).then(|| all.swap_remove(self.below(all.len())))
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.roll(1) as u8).collect()
    }
}
