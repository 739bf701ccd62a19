//! Answers requests for embeddings input by input, however they are ordered and batched.

use std::collections::HashMap;
use std::sync::Arc;

use chacha20::ChaCha8Rng;
use chacha20::rand_core::{Rng, SeedableRng};

use super::{Masker, Recording};
use crate::ledger::{Block, Record, Request};
use crate::util::Digest;

/// The vectors of a recording. Each is the little-endian bytes of its 32-bit floats.
#[derive(Debug, Default)]
pub struct Vectors(Vec<Group>);

/// What was embedded with one model and one set of options.
#[derive(Debug)]
struct Group {
    /// The first exchange, which stands for them all.
    exchange: usize,
    request: Arc<Request>,
    /// Each input, its vector, and its share of its request's tokens.
    inputs: Vec<(Arc<Block>, Arc<[u8]>, f64)>,
    by_text: HashMap<Digest, usize>,
    /// The inputs by their masked text. This index is built when it is first needed.
    by_masked: Option<HashMap<Digest, usize>>,
    tokens_per_size: f64,
}

/// The answer to a request.
#[derive(Debug)]
pub struct Embedded {
    /// An exchange that was asked in the same way, or else the nearest to that.
    pub exchange: usize,
    pub vectors: Vec<Arc<[u8]>>,
    pub tokens: u64,
    /// How many of the vectors are made up.
    pub stand_ins: usize,
}

fn size(input: &Block) -> f64 {
    input.size().tokens.max(1) as f64
}

fn is_asked_alike(a: &Request, b: &Request) -> bool {
    a.model == b.model && a.options().eq(b.options())
}

impl Vectors {
    /// Collects the vectors of a recording. `read` gives the vectors in an exchange's answer.
    pub fn of(recording: &Recording, read: impl Fn(&Record) -> Vec<Arc<[u8]>>) -> Self {
        let mut groups: Vec<Group> = Vec::new();
        for (exchange, record) in
            recording.exchanges().iter().enumerate().filter(|(_, record)| record.request.embeds)
        {
            let (request, vectors) = (&record.request, read(record));
            if vectors.is_empty() || vectors.len() != request.prompt.len() {
                continue;
            }
            let known = groups.iter().position(|group| is_asked_alike(&group.request, request));
            let position = known.unwrap_or_else(|| {
                groups.push(Group {
                    exchange,
                    request: request.clone(),
                    inputs: Vec::new(),
                    by_text: HashMap::new(),
                    by_masked: None,
                    tokens_per_size: 0.0,
                });
                groups.len() - 1
            });
            let group = &mut groups[position];
            let rate = record.bill.main_usage().input_tokens as f64
                / request.prompt.iter().map(|input| size(input)).sum::<f64>();
            for (input, vector) in request.prompt.iter().zip(vectors) {
                group.by_text.entry(input.digest()).or_insert(group.inputs.len());
                group.inputs.push((input.clone(), vector, rate * size(input)));
            }
        }
        for group in &mut groups {
            let tokens: f64 = group.inputs.iter().fold(0.0, |sum, (_, _, tokens)| sum + tokens);
            let total_size: f64 = group.inputs.iter().map(|(input, ..)| size(input)).sum();
            group.tokens_per_size = tokens / total_size;
        }
        Self(groups)
    }

    /// Answers a request for embeddings. Returns `None` if the recording has no vector at all.
    pub(super) fn answer(&mut self, request: &Request, masker: &mut Masker) -> Option<Embedded> {
        let likeness = |group: &Group| {
            let has_an_input = request.prompt.iter().any(|input| group.by_text.contains_key(&input.digest()));
            (is_asked_alike(&group.request, request), group.request.model == request.model, has_an_input)
        };
        let group = self.0.iter_mut().rev().max_by_key(|group| likeness(group))?;
        let (mut vectors, mut tokens, mut stand_ins) = (Vec::new(), 0.0, 0);
        for input in &request.prompt {
            match group.find(input, masker).map(|found| &group.inputs[found]) {
                Some((recorded, vector, share)) => {
                    vectors.push(vector.clone());
                    tokens += share * size(input) / size(recorded);
                }
                None => {
                    vectors.push(stand_in(masker.digest(input), group.inputs[0].1.len() / 4));
                    tokens += group.tokens_per_size * size(input);
                    stand_ins += 1;
                }
            }
        }
        Some(Embedded { exchange: group.exchange, vectors, tokens: tokens.round() as u64, stand_ins })
    }
}

impl Group {
    fn find(&mut self, input: &Block, masker: &mut Masker) -> Option<usize> {
        self.by_text.get(&input.digest()).copied().or_else(|| {
            let masked = || {
                self.inputs
                    .iter()
                    .enumerate()
                    .rev()
                    .map(|(at, (recorded, ..))| (masker.digest(recorded), at))
                    .collect()
            };
            self.by_masked.get_or_insert_with(masked).get(&masker.digest(input)).copied()
        })
    }
}

/// Returns a vector of length 1 that is the same for the same input, and near no other.
fn stand_in(input: Digest, dimensions: usize) -> Arc<[u8]> {
    let mut seed = [0; 32];
    seed[..16].copy_from_slice(&input.bytes());
    let mut random = ChaCha8Rng::from_seed(seed);
    let values: Vec<f32> =
        (0..dimensions).map(|_| (random.next_u32() >> 8) as f32 / (1 << 24) as f32 - 0.5).collect();
    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    values.iter().flat_map(|value| (value / length).to_le_bytes()).collect()
}
