//! The data that benchmarks move, made and checked on the CPU. kernels/common.cuh has its twin.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Buffers are whole numbers of these.
pub const UNIT_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pattern {
    pub seed: u64,
    /// The bits to invert in every word.
    pub flip: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    /// Wrong 4-byte words, or wrong elements of a computed result.
    pub count: u64,
    /// The offset of the first wrong unit or element.
    pub first_byte: Option<u64>,
}

impl AddAssign for Faults {
    fn add_assign(&mut self, later: Self) {
        self.count += later.count;
        self.first_byte = self.first_byte.or(later.first_byte);
    }
}

impl Pattern {
    /// New each time, so that what an earlier test left in a buffer can't pass for this one's.
    pub fn random() -> Self {
        Self { seed: fastrand::u64(..), flip: 0 }
    }

    pub fn inverted(self) -> Self {
        Self { flip: !self.flip, ..self }
    }

    /// The same pattern, for a buffer that starts `bytes` further on.
    pub fn skip(self, bytes: usize) -> Self {
        Self { seed: self.seed.wrapping_add((bytes / UNIT_BYTES) as u64), ..self }
    }

    fn unit(self, index: usize) -> u128 {
        let mixed = (index as u64).wrapping_add(self.seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = mixed ^ (mixed >> 32);
        let low = mixed.wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ self.flip;
        let high = mixed.wrapping_mul(0x94d0_49bb_1331_11eb) ^ self.flip;
        u128::from(high) << 64 | u128::from(low)
    }

    pub fn fill(self, memory: &mut [u8]) {
        for (index, unit) in memory.as_chunks_mut().0.iter_mut().enumerate() {
            *unit = self.unit(index).to_le_bytes();
        }
    }

    pub fn verify(self, memory: &[u8]) -> Faults {
        let mut faults = Faults::default();
        for (index, unit) in memory.as_chunks().0.iter().enumerate() {
            let difference = u128::from_le_bytes(*unit) ^ self.unit(index);
            if difference != 0 {
                let words = (0..4).filter(|word| (difference >> (32 * word)) as u32 != 0).count();
                faults +=
                    Faults { count: words as u64, first_byte: Some((index * UNIT_BYTES) as u64) };
            }
        }
        faults
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATTERN: Pattern = Pattern { seed: 7, flip: 0 };

    #[test]
    fn any_flipped_bit_is_found() {
        let mut memory = [0; 256];
        PATTERN.fill(&mut memory);
        assert_eq!(PATTERN.verify(&memory), Faults::default());
        for bit in 0..memory.len() * 8 {
            let mut damaged = memory;
            damaged[bit / 8] ^= 1 << (bit % 8);
            let expected = Faults { count: 1, first_byte: Some(bit as u64 / 128 * 16) };
            assert_eq!(PATTERN.verify(&damaged), expected);
        }
    }

    #[test]
    fn data_at_the_wrong_address_is_wrong() {
        let mut memory = [0; 256];
        PATTERN.fill(&mut memory);
        assert_eq!(PATTERN.verify(&memory[128..]).count, 32);
        assert_eq!(PATTERN.skip(128).verify(&memory[128..]).count, 0);
    }
}
