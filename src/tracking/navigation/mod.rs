//! What a robot needs beside the camera's pose: dead reckoning by the IMU and the wheels, a level
//! world, and a smooth pose of its base.

mod levelling;
pub(super) mod odometer;
pub(crate) mod planes;
pub(super) mod reckoning;
pub(super) mod robot;
mod standstill;
pub(super) mod vertical;
mod wheels;
