//! Counts the tokens of a piece of text, by taking the longest known token again and again.
//!
//! The known tokens are those of OpenAI's `o200k_base`, held as a Bloom filter that is read in place, so there
//! is nothing to load. The test at the end of this file builds it.

const FILTER_WORDS: usize = 1 << 16;
const BITS_PER_TOKEN: u32 = 6;
static FILTER: &[u8; FILTER_WORDS * 8] = include_bytes!("vocabulary.bin");

/// A piece of more bytes than this is not looked up whole.
const LONGEST_TOKEN_BYTES: usize = 128;
/// How many bytes past one match a longer one is sought. This bounds the work, and the filter's false matches.
const REACH: usize = 9;
/// Replaces `REACH` within a run of one ASCII character, since ruled lines and padding have long tokens.
const REACH_IN_RUN: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Vocabulary {
    Full,
    /// Only the commonest tokens beyond ASCII, as in tokenizers that were trained mostly on English.
    Narrow,
}

impl Vocabulary {
    pub(super) fn count(self, piece: &str) -> u64 {
        if piece.len() == 1 || (piece.len() <= LONGEST_TOKEN_BYTES && self.key(piece).is_known()) {
            return 1;
        }
        let (mut rest, mut tokens) = (piece, 0);
        while let Some(first) = rest.chars().next() {
            // An unknown character is spelled in bytes, of which the first two usually merge.
            let spelled = (first.len_utf8(), if first.len_utf8() < 4 { 2 } else { 3 });
            let (length, cost) = self.longest_token(rest, first).map_or(spelled, |length| (length, 1));
            rest = &rest[length..];
            tokens += cost;
        }
        tokens
    }

    fn longest_token(self, text: &str, first: char) -> Option<usize> {
        let (mut key, mut is_ascii, mut is_run) = (Key::EMPTY, true, first.is_ascii());
        let (mut end, mut longest) = (0, first.is_ascii().then_some(1));
        for character in text.chars() {
            is_run &= character == first;
            end += character.len_utf8();
            if end > longest.unwrap_or(0) + if is_run { REACH_IN_RUN } else { REACH } {
                break;
            }
            is_ascii &= character.is_ascii();
            key = key.then(character);
            if self.marked(key, is_ascii).is_known() {
                longest = Some(end);
            }
        }
        longest
    }

    fn key(self, token: &str) -> Key {
        self.marked(token.chars().fold(Key::EMPTY, Key::then), token.is_ascii())
    }

    /// Returns a token's key in this vocabulary. The vocabularies share one filter, and have the same keys for
    /// ASCII tokens.
    fn marked(self, key: Key, is_ascii: bool) -> Key {
        match self {
            Self::Narrow if !is_ascii => key.then(char::MAX),
            _ => key,
        }
    }
}

/// A hash that can be extended by a character.
#[derive(Clone, Copy)]
struct Key(u64);

impl Key {
    const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    fn then(self, character: char) -> Self {
        let mixed = (self.0 ^ u64::from(character)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(mixed ^ (mixed >> 32))
    }

    /// Returns a word of the filter, and the bits in it that stand for this key.
    fn slot(self) -> (usize, u64) {
        let hash = self.0.wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (0..BITS_PER_TOKEN).fold(0, |bits, n| bits | 1 << ((hash >> (12 + 6 * n)) & 63));
        ((hash >> 48) as usize % FILTER_WORDS, bits)
    }

    fn is_known(self) -> bool {
        let (word, bits) = self.slot();
        u64::from_le_bytes(FILTER.as_chunks().0[word]) & bits == bits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tokens are numbered from the commonest. The special ones come after these.
    const FULL_TOKENS: u32 = 199_998;
    const NARROW_TOKENS: u32 = 28_000;

    #[test]
    fn the_filter_holds_o200k() {
        let o200k = tiktoken_rs::o200k_base().unwrap();
        let mut words = vec![0_u64; FILTER_WORDS];
        for rank in 0..FULL_TOKENS {
            let Ok(token) = String::from_utf8(o200k.decode_bytes(&[rank]).unwrap()) else { continue };
            let narrow = (rank < NARROW_TOKENS).then_some(Vocabulary::Narrow);
            for vocabulary in narrow.into_iter().chain([Vocabulary::Full]) {
                let (word, bits) = vocabulary.key(&token).slot();
                words[word] |= bits;
            }
        }
        let built: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        if std::env::var_os("SPENDGATE_WRITE_VOCABULARY").is_some() {
            std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/src/util/tokens/vocabulary.bin"), &built)
                .unwrap();
        }
        assert!(built == FILTER, "the filter is out of date: run once with SPENDGATE_WRITE_VOCABULARY=1");
    }

    #[test]
    fn a_common_word_is_one_token_and_a_rare_one_several() {
        assert_eq!(Vocabulary::Full.count(" internationally"), 1);
        assert!(Vocabulary::Full.count(" zygapophysis") >= 3);
    }

    #[test]
    fn the_narrow_vocabulary_differs_only_beyond_ascii() {
        let both = |piece| (Vocabulary::Full.count(piece), Vocabulary::Narrow.count(piece));
        let (full, narrow) = both(" zygapophysis");
        assert_eq!(full, narrow);
        let (full, narrow) = both("咖啡壶的包装破损");
        assert!(full < narrow, "{full} and {narrow}");
    }
}
