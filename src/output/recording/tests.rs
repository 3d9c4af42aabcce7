//! The recorder against disks that fail.
