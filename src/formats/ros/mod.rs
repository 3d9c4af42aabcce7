//! ROS messages as serde structs, which are read from ROS 1 and ROS 2, and written for ROS 2.
//!
//! To add a message, give [`messages`] its struct. To write it too, implement [`Message`] for it.

pub mod messages;
mod ros1;
mod schema;
mod serialization;

pub use schema::{Message, Schema};
pub use serialization::{Payload, Serialization, to_cdr};

#[cfg(test)]
mod tests;
