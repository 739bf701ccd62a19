//! Hashes that are the same on every machine and in every release.

use sha2::{Digest as _, Sha256};
use twox_hash::XxHash3_128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u128);

impl Digest {
    /// Returns the first 128 bits of a SHA-256, for a digest that is stored or that seeds a fault.
    /// Each part's length is hashed too, so `["ab", "c"]` differs from `["a", "bc"]`.
    pub fn of<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_be_bytes());
            hasher.update(part);
        }
        let mut first = [0; 16];
        first.copy_from_slice(&hasher.finalize()[..16]);
        Self(u128::from_be_bytes(first))
    }

    /// Hashes many times faster than [`Self::of`], for a digest that is only compared in memory.
    pub fn quick(bytes: impl AsRef<[u8]>) -> Self {
        Self(XxHash3_128::oneshot(bytes.as_ref()))
    }

    /// Combines this digest with `next`, in that order. The result is only for use in memory.
    pub fn then(self, next: Self) -> Self {
        Self(XxHash3_128::oneshot([self.bytes(), next.bytes()].as_flattened()))
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
