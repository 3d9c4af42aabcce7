//! What is the room, and what only seems so: a part of the robot, a door, a crowd, a passing lorry.
//!
//! `usurper` searches a frame's pairs, as hard as `vigilance` says. `cover` masks what hides the whole room,
//! and `fixed_parts` what travels with the camera. `docs/trust.md` has the rules.

mod backdrop;
pub(super) mod cover;
mod dissent;
pub(super) mod fixed_parts;
mod pixel_votes;
pub(super) mod rival;
mod rivalry;
mod skew;
mod suspect;
pub(super) mod takeover;
pub(super) mod usurper;
pub(super) mod vigilance;
