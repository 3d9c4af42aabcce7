//! The two traits that a data set can implement, and the code that several data sets share.

pub mod dataset;
pub mod folder;
pub mod image_folder;
pub mod layout;
pub mod matrix;
pub mod numbered;
