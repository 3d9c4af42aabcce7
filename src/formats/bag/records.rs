//! Walks a file of length-prefixed records, and resynchronises after damage.

use super::file::BagFile;
use crate::formats::Parsed;

/// This many bytes are enough to tell whether a chunk starts at an offset.
pub(super) const PEEK_BYTES: usize = 128;
const SEARCH_WINDOW_BYTES: usize = 1 << 20;

/// The result of reading one record. An offset is that of the next record.
pub(super) enum Advance {
    /// The record held messages, and all of it was parsed.
    Verified(u64),
    /// The record's length was taken on trust.
    Unverified(u64),
    /// The record closes the messages of a finished file.
    End,
}

/// Parses the records of one container format.
pub(super) trait RecordParser {
    fn read_record(&mut self, offset: u64) -> Parsed<Advance>;

    /// Whether `peeked` begins a record from which reading can resume.
    fn is_sync_point(&self, peeked: &[u8]) -> bool;

    /// Delivers the complete messages of the chunk at `offset`, if the file ends inside that chunk.
    fn salvage_last_chunk(&mut self, offset: u64) -> Parsed<()>;
}

pub(super) struct WalkReport {
    /// What is lost. Each continues a sentence whose subject is the file.
    pub losses: Vec<String>,
    /// Whether the file ended between two records, before its closing one. No loss reports that.
    pub lacks_end: bool,
}

/// The stretches of a file that were skipped.
struct Damage {
    first_offset: u64,
    first_cause: String,
    places: usize,
    skipped_bytes: u64,
}

/// Reads every record from `start` on.
pub(super) fn walk(file: &BagFile, start: u64, parser: &mut impl RecordParser) -> WalkReport {
    let mut offset = start;
    // A wrong length shows only at the next record, so a search starts after the last verified one.
    let mut verified_end = start;
    let mut damage: Option<Damage> = None;
    let mut truncation = None;
    let mut ended = false;
    while offset < file.len && !ended {
        match parser.read_record(offset) {
            Ok(Advance::Verified(next)) => {
                offset = next;
                verified_end = next;
            }
            Ok(Advance::Unverified(next)) if next <= file.len => offset = next,
            Ok(Advance::End) => ended = true,
            failed => {
                let cause = failed.err().unwrap_or("the file ends inside a record".into());
                let peeked = file.read_at_most(offset, PEEK_BYTES as u64).unwrap_or_default();
                let from = if parser.is_sync_point(&peeked) { offset + 1 } else { verified_end };
                let Some(next) = find_sync_point(file, from, parser) else {
                    // The loss that is reported here covers whatever cannot be salvaged.
                    let _ = parser.salvage_last_chunk(offset);
                    truncation = Some(format!(
                        "is cut short or damaged from byte {offset} on ({cause}); the whole frames \
                         before that are read, and any others are lost"
                    ));
                    break;
                };
                let skipped_from = offset.min(from);
                let damage = damage.get_or_insert(Damage {
                    first_offset: skipped_from,
                    first_cause: cause,
                    places: 0,
                    skipped_bytes: 0,
                });
                damage.places += 1;
                damage.skipped_bytes += next - skipped_from;
                offset = next;
                verified_end = next + 1;
            }
        }
    }
    let damage = damage.map(|Damage { first_offset, first_cause, places, skipped_bytes }| {
        format!(
            "is damaged in {places} place(s), first near byte {first_offset} ({first_cause}); \
             {skipped_bytes} bytes are skipped, and the frames in them are lost"
        )
    });
    let lacks_end = !ended && truncation.is_none();
    WalkReport { losses: damage.into_iter().chain(truncation).collect(), lacks_end }
}

fn find_sync_point(file: &BagFile, from: u64, parser: &impl RecordParser) -> Option<u64> {
    (from..file.len).step_by(SEARCH_WINDOW_BYTES).find_map(|start| {
        let bytes = file.read_at_most(start, (SEARCH_WINDOW_BYTES + PEEK_BYTES) as u64).ok()?;
        let peek = |i: usize| &bytes[i..bytes.len().min(i + PEEK_BYTES)];
        let mut candidates = 0..bytes.len().min(SEARCH_WINDOW_BYTES);
        candidates.find(|&i| parser.is_sync_point(peek(i))).map(|i| start + i as u64)
    })
}
