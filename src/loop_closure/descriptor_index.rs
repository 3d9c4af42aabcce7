//! An inverted index from descriptors to keyframes, which needs no vocabulary.
//!
//! A descriptor's signature is the signs of 128 random projections (Charikar 2002). Its first half
//! gives a word in each of four hash tables. Its second half is stored in them, and a descriptor votes
//! only where that is near its own (Hamming embedding, Jégou et al. 2008). So a query reads only
//! about one in ten thousand of the map's entries for each descriptor.

use crate::map::KeyframeId;
use crate::vision::frame::Descriptor;
use crate::vision::simd::*;
use crate::vision::verify::hash;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::collections::BTreeMap;

const TABLES: usize = 4;
const WORD_BITS: usize = 16;
/// Of the 64 stored bits, this many may differ. Those of unrelated descriptors differ in about 32.
const MAX_DISTANCE: u32 = 15;
/// How many of a keyframe's strongest descriptors are kept.
const STORED_DESCRIPTORS: usize = 256;
/// The fewest descriptors that give a centre. The keyframes before the first with so many are left out.
const CENTRE_DESCRIPTORS: usize = 64;

#[derive(Clone, Copy)]
struct Signature {
    /// Each has its table's number in its high bits.
    words: [u32; TABLES],
    check: u64,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Posting {
    check: u64,
    keyframe: u32,
}

#[derive(Default)]
pub(super) struct DescriptorIndex {
    /// The mean of one keyframe's descriptors. Projections are about it, so that signs are even.
    centre: Option<[i32; 128]>,
    /// It is never iterated, so its order cannot matter.
    lists: FxHashMap<u32, SmallVec<[Posting; 1]>>,
    /// The lists that each keyframe is in.
    words: BTreeMap<KeyframeId, Vec<[u32; TABLES]>>,
}

impl DescriptorIndex {
    /// `descriptors` are the keyframe's, strongest first.
    pub fn insert(&mut self, keyframe: KeyframeId, descriptors: &[Descriptor]) {
        if self.centre.is_none() && descriptors.len() < CENTRE_DESCRIPTORS {
            return;
        }
        let centre = self.centre.get_or_insert_with(|| mean(descriptors));
        let words = self.words.entry(keyframe).or_default();
        let stored = descriptors.iter().take(STORED_DESCRIPTORS);
        for signature in Vec::from_iter(stored.map(|own| Signature::of(own, centre))) {
            let posting = Posting { check: signature.check, keyframe: keyframe as u32 };
            signature
                .words
                .iter()
                .for_each(|&word| self.lists.entry(word).or_default().push(posting));
            words.push(signature.words);
        }
    }

    pub fn remove(&mut self, keyframe: KeyframeId) {
        for word in self.words.remove(&keyframe).into_iter().flatten().flatten() {
            let list = self.lists.entry(word).or_default();
            list.retain(|posting| posting.keyframe != keyframe as u32);
        }
    }

    /// The keyframes that got a vote, the likeliest first. A descriptor that is found in many
    /// keyframes gives each a smaller vote.
    pub fn query(&self, descriptors: &[Descriptor]) -> Vec<KeyframeId> {
        let (Some(centre), Some((last, _))) = (&self.centre, self.words.last_key_value()) else {
            return Vec::new();
        };
        let mut votes = vec![0.0; last + 1];
        // Each step is done for all descriptors at once, so that its cache misses overlap.
        let signatures = Vec::from_iter(descriptors.iter().map(|own| Signature::of(own, centre)));
        let list = |word| self.lists.get(word).map_or(&[][..], SmallVec::as_slice);
        let lists = Vec::from_iter(signatures.iter().map(|own| own.words.each_ref().map(list)));
        lists.iter().flatten().filter_map(|list| list.first()).for_each(prefetch);
        let mut found = Vec::new();
        for (Signature { check, .. }, lists) in signatures.iter().zip(lists) {
            let postings = lists.into_iter().flatten();
            let near = postings.filter(|own| (own.check ^ check).count_ones() <= MAX_DISTANCE);
            found.clear();
            found.extend(near.map(|posting| posting.keyframe as usize));
            found.sort_unstable();
            found.dedup();
            let vote = (found.len() as f32).sqrt().recip();
            found.iter().for_each(|&keyframe| votes[keyframe] += vote);
        }
        // The bits of a positive float are in its order.
        let ranked = votes.iter().enumerate().filter(|(_, votes)| **votes > 0.0);
        let mut ranked: Vec<_> = ranked.map(|(key, votes)| (!votes.to_bits(), key)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, key)| key).collect()
    }
}

impl Signature {
    /// The projections are two rounds of random signs and the Walsh-Hadamard transform.
    fn of(descriptor: &Descriptor, centre: &[i32; 128]) -> Self {
        static SIGNS: std::sync::LazyLock<[[i32; 128]; 2]> = std::sync::LazyLock::new(|| {
            [0, 128].map(|first| std::array::from_fn(|at| (hash(first + at as u32) & 2) as i32 - 1))
        });
        let signs = &*SIGNS;
        let bits = on_simd!(simd => {
            let mut values = [simd.ints(0); 8];
            for (at, own) in values.iter_mut().enumerate() {
                let bytes = bytemuck::cast(descriptor.as_chunks::<LANES>().0[at]);
                *own = widened(simd, bytes) - Ints::load_array(simd, centre.as_chunks().0[at]);
            }
            for signs in signs {
                for (at, own) in values.iter_mut().enumerate() {
                    *own *= Ints::load_array(simd, signs.as_chunks().0[at]);
                }
                // Seven rounds of sums and differences with the same shuffle are the whole transform.
                for _ in 0..7 {
                    let [a, b, c, d, e, f, g, h] = values;
                    let ((a, e), (b, f)) = ((a + e).interleave(a - e), (b + f).interleave(b - f));
                    let ((c, g), (d, h)) = ((c + g).interleave(c - g), (d + h).interleave(d - h));
                    values = [a, e, b, f, c, g, d, h];
                }
            }
            let mut bits = [0; 8];
            for (at, own) in values.iter().enumerate() {
                bits[at] = own.simd_gt(0).to_bitmask() as u16;
            }
            bits
        });
        let word = |table: usize| (table << WORD_BITS) as u32 | u32::from(bits[table]);
        Self { words: std::array::from_fn(word), check: bytemuck::cast::<_, [u64; 2]>(bits)[1] }
    }
}

fn mean(descriptors: &[Descriptor]) -> [i32; 128] {
    let total = |at: usize| descriptors.iter().map(|own| i32::from(own[at])).sum::<i32>();
    std::array::from_fn(|at| total(at) / descriptors.len() as i32)
}
