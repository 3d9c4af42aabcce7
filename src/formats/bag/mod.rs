//! The containers that hold ROS messages: ROS 1 bags, MCAP and SQLite.
//!
//! [`BagReader::scan`] reads each file once from the start and trusts no index, so a truncated file
//! needs no repair. It shows every message to a [`Visitor`], with the [`Location`] from which
//! [`BagReader::fetch`] reads it again.

mod chunk;
mod compression;
mod discovery;
mod file;
mod mcap;
mod reader;
mod records;
mod ros1;
mod sqlite;
mod sqlite_pages;
mod visitor;

pub use compression::{decompress_any, decompress_message};
pub use discovery::{BagFiles, Container};
pub use file::MAX_RECORD_BYTES;
pub use reader::BagReader;
pub use visitor::{Channel, Location, Visitor};
