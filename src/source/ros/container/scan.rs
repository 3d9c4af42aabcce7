//! Walks a file of records, and finds its way on after damage.

use super::super::error::Parsed;
use super::Part;

/// How many bytes tell whether a chunk starts at a place.
pub(super) const HEAD: usize = 128;
const WINDOW: usize = 1 << 20;

/// What follows a record.
pub(super) enum Step {
    /// The record held messages and was read whole. The next starts here.
    Read(u64),
    /// Its length was taken on trust.
    Passed(u64),
    /// It closes the messages of a finished file.
    End,
}

/// The records of one format.
pub(super) trait Records {
    fn read(&mut self, at: u64) -> Parsed<Step>;

    /// Whether `head` begins a record from which reading can go on.
    fn resumes(&self, head: &[u8]) -> bool;

    /// Takes the whole messages out of the last chunk, if it is merely unfinished.
    fn salvage(&mut self, at: u64) -> Parsed<()>;
}

/// Reads from `start` on. Returns the losses in words, and whether they tell how the file ends
/// or it ends properly.
pub(super) fn walk(part: &Part, start: u64, records: &mut impl Records) -> (Vec<String>, bool) {
    // A wrong length shows only at the next record, so the search starts from the last sure place.
    let (mut at, mut sure, mut ended) = (start, start, false);
    let (mut first_damage, mut places, mut lost_bytes, mut tail) = (None, 0, 0, None);
    while at < part.len && !ended {
        match records.read(at) {
            Ok(Step::Read(next)) => (at, sure) = (next, next),
            Ok(Step::Passed(next)) if next <= part.len => at = next,
            Ok(Step::End) => ended = true,
            failed => {
                let cause = failed.err().unwrap_or("the file ends inside a record".into());
                let head = part.read_at_most(at, HEAD as u64).unwrap_or_default();
                let from = if records.resumes(&head) { at + 1 } else { sure };
                let Some(next) = search(part, from, records) else {
                    // Whatever cannot be saved is part of the loss that is reported.
                    let _ = records.salvage(at);
                    tail = Some(format!(
                        "is cut short or damaged from byte {at} on ({cause}); the whole frames \
                         before that are read, and any others are lost"
                    ));
                    break;
                };
                first_damage.get_or_insert((at.min(from), cause));
                (places, lost_bytes) = (places + 1, lost_bytes + next - at.min(from));
                (at, sure) = (next, next + 1);
            }
        }
    }
    let damage = first_damage.map(|(at, cause)| {
        format!(
            "is damaged in {places} place(s), first near byte {at} ({cause}); {lost_bytes} bytes \
             are skipped, and the frames in them are lost"
        )
    });
    let ended = ended || tail.is_some();
    (damage.into_iter().chain(tail).collect(), ended)
}

fn search(part: &Part, from: u64, records: &impl Records) -> Option<u64> {
    (from..part.len).step_by(WINDOW).find_map(|start| {
        let bytes = part.read_at_most(start, (WINDOW + HEAD) as u64).ok()?;
        let head = |i: usize| &bytes[i..bytes.len().min(i + HEAD)];
        (0..bytes.len().min(WINDOW)).find(|&i| records.resumes(head(i))).map(|i| start + i as u64)
    })
}
