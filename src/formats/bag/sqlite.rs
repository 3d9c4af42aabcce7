//! Reads the SQLite databases of rosbag2 and of the RealSense SDK.

use super::file::{BagFile, MAX_RECORD_BYTES};
use super::sqlite_pages::PageReader;
use super::visitor::{Channel, Location, Visitor};
use crate::formats::Parsed;
use crate::formats::ros::Serialization;
use rusqlite::limits::Limit;
use rusqlite::{Connection, OpenFlags};
use std::fmt::Write;
use std::path::Path;

pub(super) fn scan(file: &BagFile, visitor: &mut dyn Visitor) -> Parsed<Vec<String>> {
    let pages = PageReader::new(file)?;
    let mut losses = Vec::new();
    let mut write_ahead_log = file.path.clone().into_os_string();
    write_ahead_log.push("-wal");
    if std::fs::metadata(&write_ahead_log).is_ok_and(|log| log.len() > 0) {
        losses.push(format!(
            "was never closed, and its last frames are in {}, which is not read; to recover them, \
             open a copy of both files once with sqlite3",
            write_ahead_log.display()
        ));
    }
    let mut last_row_id = i64::MIN;
    if file.is_unpacked && pages.has_stated_length() {
        // SQLite opens only a file that has a name.
        return pages.recover(visitor, last_row_id).map(|()| losses);
    }
    // A truncated file is kept from SQLite, which would pad its last page with zeros.
    let fault = if pages.has_stated_length() {
        match read_rows(file, visitor, &mut last_row_id) {
            Ok(()) => return Ok(losses),
            Err(error) if error.to_string().starts_with("no such") => {
                return Err(format!("is an SQLite database, but not a recording ({error})"));
            }
            Err(error) => format!("is damaged ({error})"),
        }
    } else {
        "is cut short or was never closed".into()
    };
    pages.recover(visitor, last_row_id)?;
    losses.push(format!("{fault}; its intact frames are read, and any others are lost"));
    Ok(losses)
}

pub(super) fn fetch(file: &BagFile, row_id: i64) -> Parsed<Vec<u8>> {
    let mut cached = file.database.lock();
    let database = cached.take().map_or_else(|| open(&file.path), Ok);
    let data = database.and_then(|database| {
        let query = "SELECT data FROM messages WHERE id = ?";
        cached.insert(database).query_row(query, [row_id], |row| row.get(0))
    });
    data.map_err(|error| error.to_string())
}

/// Opens the file as immutable, so that SQLite takes no lock, rolls nothing back and creates no file.
fn open(path: &Path) -> rusqlite::Result<Connection> {
    let mut uri = String::from("file:");
    for byte in path.as_os_str().as_encoded_bytes() {
        let _ = write!(uri, "%{byte:02X}");
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let database = Connection::open_with_flags(uri + "?immutable=1", flags)?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES as i32)?;
    Ok(database)
}

/// Delivers the topics and messages. After an error, `last_row_id` is the last message delivered.
fn read_rows(
    file: &BagFile,
    visitor: &mut dyn Visitor,
    last_row_id: &mut i64,
) -> rusqlite::Result<()> {
    let database = open(&file.path)?;
    let mut topics = database.prepare("SELECT id, name, type, serialization_format FROM topics")?;
    let mut topics = topics.query([])?;
    while let Some(row) = topics.next()? {
        visitor.channel(Channel {
            id: row.get(0)?,
            topic: &row.get::<_, String>(1)?,
            message_type: &row.get::<_, String>(2)?,
            serialization: (row.get::<_, String>(3)? == "cdr").then_some(Serialization::Cdr),
            metadata: &[],
        });
    }
    let mut messages =
        database.prepare("SELECT id, topic_id, timestamp, data FROM messages ORDER BY id")?;
    let mut messages = messages.query([])?;
    while let Some(row) = messages.next()? {
        let id = row.get(0)?;
        visitor.message(row.get(1)?, row.get(2)?, Location::Row(id), row.get_ref(3)?.as_blob()?);
        *last_row_id = id;
    }
    Ok(())
}
