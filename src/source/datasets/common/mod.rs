//! The two traits that a data set can implement, and the code that several data sets share.

pub mod beside;
pub mod dataset;
pub mod folder;
pub mod image_folder;
pub mod image_list;
pub mod imu_folder;
pub mod layout;
pub mod lidar_phone;
pub mod matrix;
pub mod named_times;
pub mod numbered;
