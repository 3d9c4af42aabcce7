//! The SQLite databases of rosbag2 and of the RealSense SDK.

use super::super::catalogue::Catalogue;
use super::super::error::Parsed;
use super::super::wire::Dialect;
use super::pages::Pages;
use super::{MAX_BYTES, Part, Place};
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};
use std::fmt::Write;
use std::path::Path;

/// As immutable, so that SQLite takes no lock, rolls nothing back and leaves no file beside it.
fn open(path: &Path) -> rusqlite::Result<Connection> {
    let mut uri = String::from("file:");
    for byte in path.as_os_str().as_encoded_bytes() {
        let _ = write!(uri, "%{byte:02X}");
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(uri + "?immutable=1", flags)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_BYTES as i32)?;
    Ok(database)
}

fn dialect(serialisation: &str) -> Option<Dialect> {
    (serialisation == "cdr").then_some(Dialect::Cdr)
}

pub(super) fn scan(part: &Part, catalogue: &mut Catalogue) -> Parsed<Vec<String>> {
    let pages = Pages::new(part)?;
    let (mut losses, mut last_row) = (Vec::new(), i64::MIN);
    let mut log = part.path.clone().into_os_string();
    log.push("-wal");
    if std::fs::metadata(&log).is_ok_and(|log| log.len() > 0) {
        losses.push(format!(
            "was never closed, and its last frames are in {}, which is not read; to gain them, \
             open a copy of both files once with sqlite3",
            log.display()
        ));
    }
    // SQLite would fill a cut page with zeros.
    let fault = match pages.has_stated_length().then(|| rows(part, catalogue, &mut last_row)) {
        Some(Ok(())) => return Ok(losses),
        Some(Err(error)) if error.to_string().starts_with("no such") => {
            return Err(format!("is an SQLite database, but not a recording ({error})"));
        }
        Some(Err(error)) => format!("is damaged ({error})"),
        None => "is cut short or was never closed".into(),
    };
    pages.recover(catalogue, last_row)?;
    losses.push(format!("{fault}; its intact frames are read, and any others are lost"));
    Ok(losses)
}

fn rows(part: &Part, catalogue: &mut Catalogue, last_row: &mut i64) -> rusqlite::Result<()> {
    let database = open(&part.path)?;
    let mut topics = database.prepare("SELECT id, name, type, serialization_format FROM topics")?;
    let mut topics = topics.query([])?;
    while let Some(row) = topics.next()? {
        let [name, kind, format]: [String; 3] = [row.get(1)?, row.get(2)?, row.get(3)?];
        catalogue.topic(row.get(0)?, &name, &kind, dialect(&format), &[]);
    }
    let mut messages =
        database.prepare("SELECT id, topic_id, timestamp, data FROM messages ORDER BY id")?;
    let mut messages = messages.query([])?;
    while let Some(row) = messages.next()? {
        let id = row.get(0)?;
        catalogue.message(row.get(1)?, row.get(2)?, Place::Row(id), row.get_ref(3)?.as_blob()?);
        *last_row = id;
    }
    Ok(())
}

pub(super) fn fetch(part: &Part, id: i64) -> Parsed<Vec<u8>> {
    let mut slot = part.database.lock();
    let database = slot.take().map_or_else(|| open(&part.path), Ok);
    let query = "SELECT data FROM messages WHERE id = ?";
    let data = database.and_then(|new| slot.insert(new).query_row(query, [id], |row| row.get(0)));
    data.map_err(|error| error.to_string())
}
