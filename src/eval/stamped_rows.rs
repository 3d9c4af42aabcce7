//! Rows of a text file that each have a timestamp, as in TUM's trajectories and image lists.

use crate::geometry::Stamp;
use crate::util::text::{Row, TextError, excerpt};
use std::cmp::Reverse;

/// Parses a field of `row` as seconds.
pub(crate) fn parse_stamp(row: Row<'_>, field: &str) -> Result<Stamp, TextError> {
    Stamp::parse_seconds(field).ok_or_else(|| {
        let field = excerpt(field);
        row.error(format!("`{field}` is not a time in seconds, such as 1305031229.528748"))
    })
}

/// Sorts by time and keeps the last row of each stamp.
///
/// Real recordings repeat a stamp now and then. When many rows do, with different values, the
/// stamps were rounded or two runs were joined, and any choice would be wrong.
pub(crate) fn in_time_order<T: PartialEq>(
    mut rows: Vec<(Row<'_>, Stamp, T)>,
) -> Result<Vec<(Stamp, T)>, TextError> {
    rows.sort_by_key(|&(row, stamp, _)| (stamp, Reverse(row.line)));
    let clashes: Vec<_> =
        rows.windows(2).filter(|two| two[0].1 == two[1].1 && two[0].2 != two[1].2).collect();
    if clashes.len() > (rows.len() / 10).max(1) {
        let ((later, stamp, _), (earlier, ..)) = (&clashes[0][0], &clashes[0][1]);
        return Err(later.error(format!(
            "the time {stamp} is also on line {}, and {} rows repeat a time like this; \
             save one run to a file, with all the decimals of its stamps",
            earlier.line,
            clashes.len()
        )));
    }
    rows.dedup_by_key(|&mut (_, stamp, _)| stamp);
    Ok(rows.into_iter().map(|(_, stamp, value)| (stamp, value)).collect())
}
